import { getRuleSubject, SHARED_SUBJECT } from '../../../kql/commands/check-costs.ts';
import type { LogReports, RuleCost } from '../../../kusto/client/reports.ts';
import { DAY, SECOND } from '../../../model/time/duration.ts';
import type { RuleName } from '../../../model/api/resource.ts';
import { getErrorMessage } from '../../../model/text.ts';
import { formatTime } from '../../../model/time/time.ts';
import { UsageError } from '../../errors.ts';
import { type SelectionOptions, applyToEachRule, listRules } from '../../kube/rule-selection.ts';
import { connectLog, type KustoOptions } from '../../kusto.ts';
import type { TimeArgument } from '../../arguments/time-argument.ts';
import { type Format, printData } from '../../output/output.ts';
import { renderRuleTable } from '../../output/rule-table.ts';
import { getRequestedRange } from '../../arguments/snap.ts';
import { readStatusOrEmpty } from '../../kube/stored-rule.ts';
import {
  formatCount,
  type Line,
  printLines,
  printWarning,
  type Span,
  applyStyle,
  getTerminalWidth,
} from '../../output/terminal.ts';
import { formatElapsedTime } from '../../output/times.ts';

type WriteCost = Pick<RuleCost, 'commands' | 'failures' | 'windows' | 'rows' | 'durationMs' | 'cpuMs'>;

interface Cost {
  /** The live and catch-up lanes. */
  live: WriteCost;
  /** Requests, history and repairs. */
  backfill: WriteCost;
  /** Absent if Kusto does not show the operator's queries to this user. */
  checkCpuMs?: number;
  totalCpuMs: number;
}

type NamedCost = RuleName & Cost;

const FIGURES = {
  cpu: ({ live, checkCpuMs = 0 }) => live.cpuMs + checkCpuMs,
  backfill: ({ backfill }) => backfill.cpuMs,
  total: ({ totalCpuMs }) => totalCpuMs,
  time: ({ live }) => live.durationMs,
  rows: ({ live }) => live.rows,
  errors: ({ live }) => live.failures,
} satisfies Record<string, (cost: Cost) => number>;

interface Options extends SelectionOptions, KustoOptions {
  from?: TimeArgument;
  sortBy: keyof typeof FIGURES;
  limit: number;
  output?: Format;
}

function sumWriteCosts(costs: readonly WriteCost[]): WriteCost {
  const sumField = (field: keyof WriteCost): number => costs.reduce((sum, cost) => sum + cost[field], 0);
  return {
    commands: sumField('commands'),
    failures: sumField('failures'),
    windows: sumField('windows'),
    rows: sumField('rows'),
    durationMs: sumField('durationMs'),
    cpuMs: sumField('cpuMs'),
  };
}

/** Undefined if none of `values` is known. */
function sumKnownValues(values: readonly (number | undefined)[]): number | undefined {
  const known = values.filter((value) => value !== undefined);
  return known.length > 0 ? known.reduce((sum, value) => sum + value) : undefined;
}

function createCost(liveCosts: readonly WriteCost[], backfillCosts: readonly WriteCost[], checkCpuMs?: number): Cost {
  const [live, backfill] = [sumWriteCosts(liveCosts), sumWriteCosts(backfillCosts)];
  return { live, backfill, checkCpuMs, totalCpuMs: live.cpuMs + backfill.cpuMs + (checkCpuMs ?? 0) };
}

/** Undefined if Kusto fails the command or lists no request, since a running operator always reads its log. */
async function readCheckCosts(
  log: LogReports,
  database: string,
  since: number,
): Promise<Map<string, number> | undefined> {
  try {
    const bySubject = await log.readCheckCosts(database, since);
    if (bySubject.size > 0) return bySubject;
    printWarning(
      `Kusto lists no checks of the operator. To see them, you need the Monitor role on database ${database}.`,
    );
  } catch (error) {
    printWarning(`Cannot read the cost of the operator's checks: ${getErrorMessage(error)}`);
  }
  return undefined;
}

export async function runTopCommand(options: Options): Promise<number> {
  const { sortBy, limit, output, allNamespaces = false } = options;
  if (limit < 1) throw new UsageError('--limit must be at least 1');
  const now = Math.floor(Date.now() / SECOND) * SECOND;
  const { startTime } = getRequestedRange({ from: options.from ?? now - DAY }, now);
  const selection = await listRules(options);
  const writesByDatabase = new Map<string, Promise<Map<string, RuleCost[]>>>();
  const checksByEndpoint = new Map<string | undefined, ReturnType<typeof readCheckCosts>>();
  const costs: NamedCost[] = [];
  const code = await applyToEachRule(selection, async (object) => {
    const status = readStatusOrEmpty(object);
    if (!status.ledger?.writer) return;
    const { namespace, name } = object.metadata;
    const { database, table, writer } = status.ledger;
    const log = await connectLog(database, options, status);
    const key = JSON.stringify([status.runsOn?.endpoint, database.toLowerCase()]);
    const byWriter = await writesByDatabase.getOrInsertComputed(key, () =>
      log.readCosts(database, startTime).then((all = []) => Map.groupBy(all, (cost) => cost.writer)),
    );
    const checks = await checksByEndpoint.getOrInsertComputed(status.runsOn?.endpoint, () =>
      readCheckCosts(log, database, startTime),
    );
    const writes = byWriter.get(writer)?.filter((cost) => cost.table === table) ?? [];
    const subject = getRuleSubject({ namespace, name, labels: status.runsOn?.labels ?? {} });
    if (writes.length === 0 && !checks?.has(subject)) return;
    const { live = [], backfill = [] } = Object.groupBy(writes, ({ isBackfill }) => (isBackfill ? 'backfill' : 'live'));
    costs.push({ namespace, name, ...createCost(live, backfill, checks && (checks.get(subject) ?? 0)) });
  });

  const allChecks = await Promise.all(checksByEndpoint.values());
  const sharedCpuMs = sumKnownValues(allChecks.map((checks) => checks && (checks.get(SHARED_SUBJECT) ?? 0)));
  const total = createCost(
    costs.map(({ live }) => live),
    costs.map(({ backfill }) => backfill),
    sumKnownValues([sharedCpuMs, ...costs.map(({ checkCpuMs }) => checkCpuMs)]),
  );
  const getFigure = FIGURES[sortBy];
  const shown = costs.toSorted((a, b) => getFigure(b) - getFigure(a) || b.totalCpuMs - a.totalCpuMs).slice(0, limit);
  const from = formatTime(startTime);
  if (output) await printData({ from, items: shown, sharedCpuMs, total }, output);
  else if (shown.length > 0) {
    const shared = sharedCpuMs === undefined ? [] : [{ name: '(shared)', ...createCost([], [], sharedCpuMs) }];
    const sums = [...shared, { name: '(total)', ...total }].map((sum) => ({ namespace: '', ...sum }));
    printLines(renderCostTable([...shown, ...sums], allNamespaces, getTerminalWidth(process.stdout)));
  }
  printWarning(
    `${formatCount(costs.length, 'rule')} ran since ${from}.${shown.length < costs.length ? ' --limit shows more.' : ''}`,
  );
  return code;
}

function renderCostTable(costs: readonly NamedCost[], withNamespace: boolean, width: number): Line[] {
  const compact = new Intl.NumberFormat('en-US', { notation: 'compact' });
  const lines = costs.map(({ namespace, name, live, backfill, checkCpuMs, totalCpuMs }): Span[] => [
    namespace,
    name,
    String(live.commands),
    live.failures > 0 ? applyStyle('red', String(live.failures)) : '0',
    compact.format(live.rows),
    formatElapsedTime(live.durationMs),
    formatElapsedTime(live.cpuMs),
    checkCpuMs === undefined ? '?' : formatElapsedTime(checkCpuMs),
    formatElapsedTime(backfill.cpuMs),
    formatElapsedTime(totalCpuMs),
  ]);
  const heading = ['NAMESPACE', 'NAME', 'COMMANDS', 'ERRORS', 'ROWS', 'TIME', 'LIVE', 'CHECKS', 'BACKFILL', 'TOTAL'];
  return renderRuleTable(
    [heading, ...lines].map((line) => line.slice(withNamespace ? 0 : 1)),
    withNamespace ? 2 : 1,
    width,
  );
}
