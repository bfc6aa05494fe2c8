// Follows requests on any number of rules until they end.
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { getHttpStatus } from '../../kube/port.ts';
import { formatDuration, MINUTE, SECOND } from '../../model/time/duration.ts';
import { getRuleKey, type RuleObject } from '../../model/api/resource.ts';
import type { Status } from '../../model/api/status.ts';
import { getErrorMessage } from '../../model/text.ts';
import { UsageError } from '../errors.ts';
import { getUpstreamKeys } from './rule-graph.ts';
import type { RuleSelection } from './rule-selection.ts';
import { type Progress, ProgressView, sumOf } from '../output/progress-view.ts';
import { getHealth } from '../commands/status/health.ts';
import { readStatusOrEmpty, readUncheckedSpec } from './stored-rule.ts';
import { printWarning } from '../output/terminal.ts';

const POLL_MS = 500;
const POLL_MS_PER_RULE = 20;
const MAX_CONCURRENT_READS = 8;
const OUTAGE_ALLOWED_MS = 5 * MINUTE;
const UNSEEN_ALLOWED_MS = 5 * SECOND;
const INTERRUPTED = 130;
const HOLDING_REASONS = [
  'Suspended',
  'Draining',
  'TableDisabled',
  'CriteriaNotMatched',
  'StandingBy',
  'KustoUnavailable',
  'KustoRefused',
  'LogUnavailable',
  'OtherOwner',
  'TakingOver',
];

export interface WaitOptions {
  wait?: boolean;
  timeout?: number;
}

export interface Ending {
  succeeded: boolean;
  message: string;
}

export interface ProgressSnapshot {
  /** Absent until the operator has taken the request up. */
  progress?: Progress;
  waitingFor?: string;
  ending?: Ending;
}

export interface Watch {
  /** As last read. */
  object: RuleObject;
  readProgress: (object: RuleObject, status: Status) => ProgressSnapshot;
  seen?: ProgressSnapshot;
}

export function checkWaitOptions({ wait, timeout }: WaitOptions): void {
  if (timeout !== undefined && !wait) throw new UsageError('--timeout needs --wait');
}

/** What to tell someone who has just made a request that cannot start. */
export function explainIdleRule(object: RuleObject, name: string): string[] {
  if (readUncheckedSpec(object).suspend) return [`${name} is suspended, so nothing runs until it is resumed.`];
  const { reason, message } = getHealth(object, readStatusOrEmpty(object), undefined, Date.now());
  return HOLDING_REASONS.includes(reason) ? [`The request for ${name} must wait. ${message}`] : [];
}

/** Shows progress until each watch has seen an ending. It rides out a restart of the API server. */
export async function waitForAll(
  selection: RuleSelection,
  watches: Watch[],
  timeoutMs: number = Infinity,
): Promise<void> {
  const view = new ProgressView(process.stderr);
  const onInterrupt = (): never => {
    view.close();
    printWarning('Stopped waiting. The work goes on, and `kubectl summaryrule status` shows it.');
    process.exit(INTERRUPTED);
  };
  process.once('SIGINT', onInterrupt);
  const began = performance.now();
  let outage: { since: number; note: string } | undefined;
  try {
    for (;;) {
      for (const watch of watches.filter(isOpen))
        watch.seen = watch.readProgress(watch.object, readStatusOrEmpty(watch.object));
      abortDependentWaits(watches);
      const open = watches.filter(isOpen);
      const waitedMs = performance.now() - began;
      const progress = sumOf(watches.flatMap(({ seen }) => seen?.progress ?? []));
      view.show(progress, outage?.note ?? findFirstBlocker(selection, open, waitedMs), Date.now());
      if (waitedMs >= timeoutMs)
        for (const watch of open)
          fail(watch, `the request has not ended after ${formatDuration(timeoutMs)}; it goes on`);
      if (!open.some(isOpen)) return;
      await sleep(Math.min(Math.max(POLL_MS, open.length * POLL_MS_PER_RULE), timeoutMs - waitedMs));
      try {
        await pLimit(MAX_CONCURRENT_READS).map(open, (watch) => readAgain(selection, watch));
        outage = undefined;
      } catch (error) {
        outage ??= {
          since: performance.now(),
          note: `Cannot reach the cluster; still trying. ${getErrorMessage(error)}`,
        };
        const mayPass = getHttpStatus(error) === 0 || getHttpStatus(error) === 429 || getHttpStatus(error) >= 500;
        if (!mayPass || performance.now() - outage.since > OUTAGE_ALLOWED_MS) throw error;
      }
    }
  } finally {
    process.off('SIGINT', onInterrupt);
    view.close();
  }
}

/** Prints how each request ended, and says whether all succeeded. */
export function reportEndings(
  { isList, nameOf }: RuleSelection,
  watches: readonly Watch[],
  printMessage: (text: string) => void,
): boolean {
  for (const { object, seen } of watches) {
    const text = `${isList ? `${nameOf(object.metadata)}: ` : ''}${seen?.ending?.message}`;
    if (seen?.ending?.succeeded) printMessage(text);
    else printWarning(`error: ${text}`);
  }
  return watches.every(({ seen }) => seen?.ending?.succeeded);
}

const isOpen = ({ seen }: Watch): boolean => !seen?.ending;

function fail(watch: Watch, message: string): void {
  watch.seen = { ...watch.seen, ending: { succeeded: false, message } };
}

/** A request may wait for ever for what its upstream rule failed to write. The watches come upstream first. */
function abortDependentWaits(watches: readonly Watch[]): void {
  const failed = new Set<string>();
  for (const watch of watches) {
    const upstream = isOpen(watch) && getUpstreamKeys(watch.object).find((key) => failed.has(key));
    if (upstream)
      fail(watch, `stopped waiting, because the request for ${upstream} did not succeed; this one still stands`);
    if (watch.seen?.ending?.succeeded === false) failed.add(getRuleKey(watch.object.metadata));
  }
}

async function readAgain({ rules }: RuleSelection, watch: Watch): Promise<void> {
  const { metadata } = watch.object;
  const latest = await rules.get(metadata.name, metadata.namespace).catch((error: unknown) => {
    if (getHttpStatus(error) !== 404) throw error;
  });
  if (latest?.metadata.uid === metadata.uid) watch.object = latest;
  else fail(watch, `the rule was deleted${latest ? ' and created again' : ''}`);
}

/** In a chain, the first rule that is held up explains the rest. */
function findFirstBlocker(
  { isList, nameOf }: RuleSelection,
  open: readonly Watch[],
  waitedMs: number,
): string | undefined {
  for (const watch of open) {
    const note = describeBlocker(watch, waitedMs);
    if (note) return isList ? `${nameOf(watch.object.metadata)}: ${note}` : note;
  }
  return undefined;
}

function describeBlocker({ object, seen }: Watch, waitedMs: number): string | undefined {
  const { reason, severity, message } = getHealth(object, readStatusOrEmpty(object), undefined, Date.now());
  if (severity === 'stalled' || HOLDING_REASONS.includes(reason)) return `${reason}: ${message}`;
  if (!seen?.progress && waitedMs > UNSEEN_ALLOWED_MS)
    return 'The operator has not taken the request up. Is it running?';
  return seen?.waitingFor;
}
