import { overlapsRange } from '../../../src/model/time/ranges.ts';
import type { Attempt } from '../../../src/model/api/status.ts';
import type { Run } from '../kusto/commands.ts';
import type { Checker } from './checker.ts';
import type { Facts } from './facts.ts';

/** Each write was claimed in status first, goes out once, and keeps to its request's terms. */
export function createClaimChecker({ kusto: { commands }, world }: Facts): Checker {
  const claims: (Attempt & { uid: string })[] = [];
  const claimOf = new Map<Run, (typeof claims)[number]>();
  return {
    atStatus({ object, status }) {
      for (const attempt of status.attempts)
        if (!claims.some(({ id }) => id === attempt.id)) {
          claims.unshift({ ...attempt, uid: object.metadata.uid });
          if (attempt.claimedAt < attempt.endTime) world.marks.add('claim ahead');
        }
      return undefined;
    },

    atStart(run, series) {
      const { write, clientRequestId } = run;
      const claim = claims.find(({ id }) => clientRequestId.startsWith(id));
      if (!claim) return 'sent with no stored claim';
      if (claimOf.values().some((other) => other === claim)) return 'one claim was sent twice';
      claimOf.set(run, claim);

      const asked = series.requests.filter((request) => overlapsRange(request, write.range));
      if (write.kind === 'Append' && write.backdate && !asked.some(({ backdate }) => backdate))
        return 'backdated, and nobody had asked';
      if (claim.request === undefined || run.suppressed || series.underwent.has('restore')) return undefined;
      const siblings = [...commands.running].filter(
        (other) =>
          !other.suppressed && claimOf.get(other)?.uid === claim.uid && claimOf.get(other)?.request === claim.request,
      );
      return siblings.length >= Math.max(...asked.map(({ mostInFlight }) => mostInFlight))
        ? 'more commands in flight than maxInFlight'
        : undefined;
    },
  };
}
