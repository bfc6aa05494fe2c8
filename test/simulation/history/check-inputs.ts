// No command reads input that is unwritten, or that a rule above it has yet to rewrite.
import { formatRange, type Range } from '../../../src/model/time/ranges.ts';
import type { Series } from '../users/series.ts';
import { getInputRange } from './bodies.ts';
import type { ChainFacts, Claim } from './chain-facts.ts';
import type { RuleTimeline } from './rule-timeline.ts';
import { getHistoryFrom, getRewriteFrom, isSameVersion, listWindows } from './specs.ts';

export function findUnwrittenInput(
  facts: ChainFacts,
  timeline: RuleTimeline,
  { upstream }: Series,
  range: Range,
  { spec, viewTime }: Claim,
): string | undefined {
  if (!upstream) return undefined;
  const specs = timeline.listSpecsSince(upstream, viewTime);
  // An inferred dependency waits only for a rule that exists, and for its goal and its live windows.
  const firstLiveWrite = facts
    .listCommits(upstream)
    .find(({ write, startedAt }) => write.range.endTime > startedAt - 5000);
  const owedFrom = specs
    ? Math.min(Math.max(...specs.map(getHistoryFrom)), firstLiveWrite?.write.range.endTime ?? Infinity)
    : Infinity;
  const unwritten = listWindows(upstream.spec, getInputRange(spec.body, range)).find(
    (window) => (spec.dependsOn?.length || window.startTime >= owedFrom) && !facts.findLastWrite(upstream, window),
  );
  return unwritten && `sent before ${upstream.id} had written ${formatRange(unwritten)}`;
}

export function findPendingRewrite(
  facts: ChainFacts,
  timeline: RuleTimeline,
  { upstream }: Series,
  range: Range,
  { spec: { body }, viewTime }: Claim,
): string | undefined {
  const specs = upstream && timeline.listSpecsSince(upstream, viewTime);
  const spec = specs?.at(-1);
  if (!upstream || !specs || !spec) return undefined;
  const isPending = (window: Range): boolean => {
    const defect = facts.findDefect(upstream, spec, window);
    if (defect?.cause === 'outdated')
      return specs.every((other) => isSameVersion(other, spec)) && !facts.isKeptForEmptySource(upstream, spec, window);
    return defect?.cause === 'rewritten input' && defect.since < viewTime;
  };
  const rewriteFrom = Math.max(...specs.map(getRewriteFrom));
  const windows = listWindows(spec, getInputRange(body, range)).filter(({ startTime }) => startTime >= rewriteFrom);
  const pending = windows.find(isPending);
  if (pending) return `sent while ${upstream.id} had yet to rewrite ${formatRange(pending)}`;
  return windows
    .values()
    .map((window) => findPendingRewrite(facts, timeline, upstream, window, { spec, viewTime }))
    .find((violation) => violation !== undefined);
}
