import { RESOLVE_ANNOTATION } from '../../model/api/resource.ts';
import type { Attempt } from '../../model/api/status.ts';
import { getUserOutcome } from '../../plan/writes/resolve.ts';
import { formatRange } from '../../model/time/ranges.ts';
import { type ClusterOptions, Rules } from '../kube/cluster.ts';
import { UsageError } from '../errors.ts';
import { readStatusOrEmpty } from '../kube/stored-rule.ts';
import { printInfo } from '../output/terminal.ts';

type Resolution = 'written' | 'retry';
interface Options extends ClusterOptions {
  written?: boolean;
  retry?: boolean;
  all?: boolean;
}

const describe = (attempt: Attempt): string =>
  `${attempt.id} (${attempt.kind === 'Lost' ? 'writes of a lost ledger' : formatRange(attempt)})`;

export async function runResolveCommand(argument: string, ids: string[], options: Options): Promise<void> {
  if (!options.written && !options.retry)
    throw new UsageError('give --written if the rows are in the table, or --retry if they are not');
  if (options.all && ids.length > 0) throw new UsageError('give attempt ids or --all, not both');
  const rules = new Rules(options);
  const answer = options.written ? 'written' : 'retry';
  const chosen = await rules.retryOnConflict(await rules.get(argument), async (object) => {
    const { metadata } = object;
    const unknown = readStatusOrEmpty(object).attempts.filter((attempt) => attempt.unknown);
    if (unknown.length === 0) throw new Error(`${metadata.name} has no write whose outcome is unknown`);
    const named = choose(unknown, ids, options.all ?? false);
    await rules.annotate(metadata, {
      [RESOLVE_ANNOTATION]: buildAnnotation(metadata.annotations?.[RESOLVE_ANNOTATION], unknown, named, answer),
    });
    return named;
  });
  for (const attempt of chosen)
    printInfo(`Marked ${describe(attempt)} ${answer === 'written' ? 'as written' : 'for a retry'}.`);
}

function choose(unknown: readonly Attempt[], ids: readonly string[], all: boolean): readonly Attempt[] {
  const choices = unknown.map(describe).join(', ');
  const named = (prefix: string): Attempt[] => unknown.filter(({ id }) => id.startsWith(prefix));
  const unclear = ids.find((prefix) => named(prefix).length !== 1);
  if (unclear !== undefined)
    throw new Error(`${unclear} does not name one write whose outcome is unknown; those are ${choices}`);
  if (ids.length > 0) return [...new Set(ids.flatMap(named))];
  if (unknown.length > 1 && !all) throw new Error(`several outcomes are unknown; give --all, or some of ${choices}`);
  return unknown;
}

/** Keeps earlier answers that the operator has yet to act on. */
function buildAnnotation(
  annotation: string | undefined,
  unknown: readonly Attempt[],
  chosen: readonly Attempt[],
  answer: Resolution,
): string {
  return unknown
    .flatMap((attempt) => {
      if (chosen.includes(attempt)) return `${attempt.id}=${answer}`;
      const earlier = getUserOutcome(attempt, annotation);
      return earlier ? `${attempt.id}=${earlier.state === 'written' ? 'written' : 'retry'}` : [];
    })
    .join(',');
}
