import { type CommandEntry, LOG_TABLE } from '../../../model/ledger/log.ts';
import { getRuleKey } from '../../../model/api/resource.ts';
import { formatTime } from '../../../model/time/time.ts';
import { type ClusterOptions, Rules } from '../../kube/cluster.ts';
import { UsageError } from '../../errors.ts';
import { connectLog, type KustoOptions } from '../../kusto.ts';
import { type Format, printData } from '../../output/output.ts';
import { readStored } from '../../kube/stored-rule.ts';
import {
  formatInteger,
  formatCount,
  renderField,
  type Line,
  printLines,
  printWarning,
  type Span,
  applyStyle,
  renderTable,
  getTerminalWidth,
  wrapText,
} from '../../output/terminal.ts';
import { formatElapsedTime, toRangeDocument } from '../../output/times.ts';
import { renderSparkline } from './sparkline.ts';

const MAX_COMMANDS = 10_000;
const SPARKLINE_WIDTH = 40;
const MAX_ERRORS_SHOWN = 5;

interface Options extends ClusterOptions, KustoOptions {
  limit: number;
  output?: Format;
}

export async function runHistoryCommand(name: string, options: Options): Promise<void> {
  const { limit, output } = options;
  if (limit < 1 || limit > MAX_COMMANDS) throw new UsageError(`--limit must be from 1 to ${MAX_COMMANDS}`);
  const { rule, status } = readStored(await new Rules(options).get(name));
  const writer = status.ledger?.writer ?? status.standby?.writer;
  if (writer === undefined) throw new Error(`this operator has not run ${rule.name}, so it has no history`);
  const log = await connectLog(rule.database, options, status);
  const commands = (await log.readHistory(rule, writer, limit))?.toReversed() ?? [];
  if (output) await printData({ items: commands.map(toDocument) }, output);
  else if (commands.length === 0)
    printWarning(`${LOG_TABLE} holds no command of ${rule.name} yet. It is written in batches.`);
  else
    printLines([
      ...renderField('Rule', getRuleKey(rule), Infinity),
      ...renderHistory(commands, getTerminalWidth(process.stdout)),
    ]);
}

function toDocument(command: CommandEntry): object {
  return { ...command, kind: undefined, time: formatTime(command.time), ...toRangeDocument(command) };
}

/** `commands` must be ordered oldest first. */
export function renderHistory(commands: readonly CommandEntry[], width: number): Line[] {
  const written = commands.filter(({ outcome }) => outcome === 'written').slice(-SPARKLINE_WIDTH);
  // A command may hold many windows, so only per-window values are comparable.
  const trend = (
    label: string,
    figure: 'rows' | 'durationMs' | 'cpuMs',
    format: (value: number) => string,
  ): string[] => {
    const values = written.map(({ [figure]: value, windows }) => (value === undefined ? undefined : value / windows));
    const known = values.filter((value) => value !== undefined);
    if (known.length < 2) return [];
    const [least, most] = [format(Math.min(...known)), format(Math.max(...known))];
    return [
      `${renderField(label, '', width).join('')}${renderSparkline(values)}  ${least === most ? most : `${least} to ${most}`} a window`,
    ];
  };
  return [
    ...trend('Rows', 'rows', (value) => formatInteger(Math.round(value))),
    ...trend('Run time', 'durationMs', formatElapsedTime),
    ...trend('CPU', 'cpuMs', formatElapsedTime),
    '',
    ...renderTable([['FROM', 'WINDOWS', 'KIND', 'OUTCOME', 'ROWS', 'TIME', 'CPU'], ...commands.map(renderRow)]),
    ...renderErrors(commands, width),
  ];
}

function renderRow({ startTime, windows, lane, mode, outcome, rows, durationMs, cpuMs }: CommandEntry): Span[] {
  return [
    formatTime(startTime),
    String(windows),
    mode === 'Replace' ? 'replace' : lane,
    outcome === 'failed' ? applyStyle('red', outcome) : outcome,
    String(rows ?? '-'),
    ...[durationMs, cpuMs].map((ms) => (ms === undefined ? '-' : formatElapsedTime(ms))),
  ];
}

function renderErrors(commands: readonly CommandEntry[], width: number): Line[] {
  const byError = Map.groupBy(commands.filter(({ error }) => error).toReversed(), ({ error = '' }) => error);
  return [...byError]
    .slice(0, MAX_ERRORS_SHOWN)
    .flatMap(([error, failed]) => [
      '',
      applyStyle('bold', `Failed ${formatCount(failed.length, 'time')}, last at ${formatTime(failed[0]?.time ?? 0)}`),
      ...wrapText(error, width, '  '),
    ]);
}
