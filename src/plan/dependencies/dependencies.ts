// Resolves a rule's upstream rules: those in its dependsOn, and those that write a table which it reads.
import { getUnfinishedRanges } from '../../backfill/progress.ts';
import { getCurrentRequest } from '../../backfill/request.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import { getRequestEnd, type Requests } from '../../model/api/requests.ts';
import { formatRuleReference, getRuleKey, resolveRuleReference } from '../../model/api/resource.ts';
import { getTargetKey, type Rule, type Target } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import type { LedgerVersion } from '../../model/ledger/ledger-version.ts';
import { getOwedLiveRanges } from '../../model/ledger/ledger.ts';
import { getReadingWindows, type Reach, type Upstream } from '../../model/ledger/upstream.ts';
import { addWindows } from '../../model/time/grid.ts';
import { intersectRanges, getRangesBefore, mergeRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { getUnrecoveredRewrites, listHistoryWork } from '../history/goal.ts';
import { listLoggedLedgers } from '../ownership/choose-ledger.ts';
import { findCycle, isReachable } from './cycles.ts';

const ALL_TIME = getRangesBefore(Infinity);

/** Another rule. `selected` is false if its criteria keep it from running here. */
export interface Peer {
  rule?: Rule;
  status: Status;
  selected: boolean;
  requests?: Requests;
}

/** The rules that an operator sees, by `getRuleKey`. */
export interface RuleDirectory {
  getPeer: (key: string) => Peer | undefined;
  /** The rules that run here or are about to, are not suspended, and write `target`. */
  listWriters: (target: Target) => readonly string[];
  /** Caches the keys that lead into no cycle. It is valid until a spec changes. */
  acyclic?: { declared: Set<string>; all: Set<string> };
}

/** A dependent sees a standby as its holder's state in `versions`, and ignores its requests, which do not run. */
export function resolveStandbyPeer(peer: Peer, versions: readonly LedgerVersion[]): Peer {
  const { standby } = peer.status;
  if (!standby) return peer;
  const ledger = listLoggedLedgers({ log: { versions } }).find(({ writer }) => writer === standby.writer);
  return { ...peer, status: ledger?.latestCheckpoint?.status() ?? peer.status, requests: undefined };
}

/** How far beyond its window `rule` reads `target`. One that it does not name may feed any source, as by an update policy. */
export function getReach({ reads, database }: Rule, target: Target): Reach {
  const isTarget = (read: { database?: string; table: string }): boolean =>
    getTargetKey({ database: read.database ?? database, table: read.table }) === getTargetKey(target);
  const sources = [...reads.tables, ...reads.sources].some(isTarget) ? reads.sources.filter(isTarget) : reads.sources;
  return {
    beforeMs: Math.max(0, ...sources.map(({ beforeMs }) => beforeMs)) || undefined,
    afterMs: Math.max(0, ...sources.map(({ afterMs }) => afterMs)) || undefined,
  };
}

/** The windows of `rule` that read the `changed` time of `target`. */
export function findDependentWindows(rule: Rule, target: Target, changed: readonly Range[]): Range[] {
  return getReadingWindows(changed, getReach(rule, target), rule.grid);
}

export function listDeclaredUpstreams({ dependsOn, namespace }: Rule): string[] {
  return dependsOn.map((reference) => resolveRuleReference(reference, namespace));
}

function listInputWriters(rule: Rule, { listWriters }: RuleDirectory): string[] {
  return rule.reads.tables.flatMap((target) => listWriters(target)).filter((key) => key !== getRuleKey(rule));
}

/** The rules that write a table which `rule` reads, apart from those in its `dependsOn` and those that wait for it. */
export function listInferredUpstreams(rule: Rule, directory: RuleDirectory): string[] {
  const declared = listDeclaredUpstreams(rule);
  const writers = listInputWriters(rule, directory).filter((key) => !declared.includes(key));
  if (writers.length === 0) return [];
  const ownKey = getRuleKey(rule);
  const listEdges = (key: string): string[] => {
    const other = key === ownKey ? rule : directory.getPeer(key)?.rule;
    return other ? [...listDeclaredUpstreams(other), ...listInputWriters(other, directory)] : [];
  };
  const hasCycle = findCycle(ownKey, listEdges, directory.acyclic?.all) !== undefined;
  return hasCycle ? writers.filter((key) => !isReachable(key, ownKey, listEdges)) : writers;
}

export function findUpstreams(rule: Rule, directory: RuleDirectory): Upstream[] | StatusReason {
  const [declared, inferred] = [listDeclaredUpstreams(rule), listInferredUpstreams(rule, directory)];
  if (declared.length + inferred.length === 0) return [];
  const ownKey = getRuleKey(rule);
  const formatKey = (key: string): string => formatRuleReference(key, rule.namespace);
  const listEdges = (key: string): string[] => {
    const other = key === ownKey ? rule : directory.getPeer(key)?.rule;
    return other ? listDeclaredUpstreams(other) : [];
  };
  const cycle = findCycle(ownKey, listEdges, directory.acyclic?.declared);
  if (cycle)
    return {
      reason: 'DependencyCycle',
      message: `spec.dependsOn forms a cycle: ${cycle.map(formatKey).join(' -> ')}.`,
    };
  const upstreams: Upstream[] = [];
  for (const key of new Set([...declared, ...inferred])) {
    const [name, peer, isInferred] = [formatKey(key), directory.getPeer(key), !declared.includes(key)];
    if (isInferred && (!peer || (!hasStarted(peer) && cannotStart(peer)))) continue;
    if (!peer)
      return {
        reason: 'DependencyMissing',
        message: `spec.dependsOn names ${name}, but this operator sees no such rule in namespace ${key.split('/')[0]}.`,
      };
    if (!peer.selected)
      return {
        reason: 'DependencyUnreachable',
        message: `Rule ${name} does not run here, because its criteria do not match.`,
      };
    if (!hasStarted(peer)) {
      const { blockedBy: rootRule = key } = peer.status;
      const root = rootRule === key ? '' : ` That depends on rule ${rootRule}.`;
      return { reason: 'WaitingForDependency', message: `Waiting for rule ${name} to start.${root}`, rootRule };
    }
    const reach = getReach(rule, peer.status.ledger ?? rule);
    upstreams.push({ name, ...reach, ...toUpstream(key, peer, isInferred) });
  }
  return upstreams;
}

/** Until it has matched its columns, a rule that has upstreams of its own may still move its first window. */
function hasStarted({ rule, status: { ledger, columns } }: Peer): boolean {
  return ledger?.writer !== undefined && columns !== undefined && getTargetKey(ledger) === getTargetKey(rule ?? ledger);
}

/** A new rule that is broken must not stop the rules that read its table. */
function cannotStart({ status }: Peer): boolean {
  return status.conditions.some(
    ({ type, status: value, reason }) => (type === 'Stalled' && value === 'True') || reason === 'KustoRefused',
  );
}

function toUpstream(key: string, peer: Peer, isInferred: boolean): Omit<Upstream, 'name'> {
  const { rule, status, requests = { recompute: [] } } = peer;
  const asked = [rule && getCurrentRequest(status, rule, requests), rule?.backfill].map((backfill) => ({
    fills: backfill?.onExisting === 'Skip',
    ranges: getUnfinishedRanges(status, { backfill }),
  }));
  const { fills = [], rewrites = [] } = rule ? listHistoryWork(status, rule) : {};
  const ownRewrites = mergeRanges(
    ...asked.filter((request) => !request.fills).map(({ ranges }) => ranges),
    requests.recompute.filter(({ id }) => getRequestEnd(status, id) === undefined),
    status.repairs,
    status.attempts.filter(({ kind }) => kind === 'Replace'),
    rewrites,
    rule ? intersectRanges(status.coverage, getUnrecoveredRewrites(status, rule)) : [],
  );
  const written = mergeRanges(status.coverage, status.inherited);
  const owed = getOwedLiveRanges(status);
  const certain = mergeRanges(written, owed);
  const requested = mergeRanges(...asked.map(({ ranges }) => ranges), fills);
  const rewriting = addOwnRanges(key, ownRewrites, status.pendingInput);
  const changing = mergeRanges(rewriting?.ranges ?? [], status.attempts);
  const common = {
    key,
    certain,
    rewriting,
    grid: rule?.grid,
    ledger: status.ledger,
    changes: status.changes,
    stale: addOwnRanges(key, status.stale, status.staleInput),
    blockedBy: status.blockedBy,
  };
  if (!isInferred)
    return {
      ...common,
      ready: subtractRanges(written, changing),
      eventual: mergeRanges(certain, changing, requested),
      doubtful: mergeRanges(status.stale, status.unchecked),
      unchecked: status.unchecked,
    };
  // A window does not wait for a longer one that ends after it, as a minute that reads a daily table would.
  const unwritten = mergeRanges(owed, subtractRanges(requested, status.coverage)).map(({ startTime, endTime }) => ({
    startTime: rule ? Math.min(endTime, addWindows(startTime, rule.grid, 1)) - 1 : startTime,
    endTime,
  }));
  const rewritten = subtractRanges(changing, owed);
  return { ...common, isInferred: true, ready: subtractRanges(ALL_TIME, unwritten, rewritten), eventual: ALL_TIME };
}

/** Adds a rule's `own` ranges to those from above it in the chain, whose rule stays the root. */
function addOwnRanges(key: string, own: Range[], above: Status['pendingInput']): Status['pendingInput'] {
  if (own.length === 0) return above;
  return { rule: above?.rule ?? key, ranges: mergeRanges(own, above?.ranges ?? []) };
}
