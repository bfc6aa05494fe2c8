// Decides whether one rule may take a backfill request.
import { isDeepStrictEqual } from 'node:util';
import { hasEnded } from '../../../backfill/request.ts';
import { withRequest } from '../../../kql/resolve-rule.ts';
import { formatRange } from '../../../model/time/ranges.ts';
import { resolveBackfill } from '../../../model/api/requests.ts';
import type { RuleObject } from '../../../model/api/resource.ts';
import type { BackfillRequest } from '../../../model/api/rule.ts';
import { UsageError } from '../../errors.ts';
import { describeEstimate } from '../plan/estimate.ts';
import { type BackfillForecast, computeForecast, describeGap } from '../plan/forecast.ts';
import { openRequests, readStored, listRequests } from '../../kube/stored-rule.ts';
import { formatCount } from '../../output/terminal.ts';
import { explainIdleRule } from '../../kube/wait.ts';
import type { Block } from './block.ts';

export interface AdmitOptions {
  requestId?: string;
  force?: boolean;
  dryRun?: boolean;
  wait?: boolean;
}

export interface Admission {
  block: Block;
  /** False if the spec already holds the request. */
  mustStore: boolean;
  message: string;
  warnings: string[];
}

/** Throws if the block must not be stored. */
export function admitRequest(
  object: RuleObject,
  name: string,
  block: Block,
  options: AdmitOptions,
  now: number,
): Admission {
  const { rule, status } = readStored(object);
  const request = resolveBackfill(block);
  const [running] = openRequests(object, status);
  const warnings = explainIdleRule(object, name);
  if (running && rule.backfill) {
    const { requestId, origin } = running;
    // The same command again, as after a broken --wait, joins the request.
    if ((options.requestId ?? requestId) === requestId && !options.force && isSameRequest(request, rule.backfill)) {
      const maxInFlight = block.maxInFlight ?? rule.backfill.maxInFlight;
      if (origin === 'spec' && maxInFlight !== rule.backfill.maxInFlight)
        throw new Error(`backfill ${requestId} is in the spec, so change its maxInFlight there`);
      const message = `Backfill ${requestId} of ${name} already runs this range, ${formatCount(maxInFlight, 'command')} at a time.`;
      return { block: { ...block, requestId, maxInFlight }, mustStore: origin === 'annotation', message, warnings };
    }
    const inTheWay = `${requestId} (${formatRange(rule.backfill)}) is still running`;
    if (options.dryRun) warnings.push(`Backfill ${inTheWay}.`);
    else if (!options.force)
      throw new Error(`backfill ${inTheWay}; wait for it, cancel it, or give --force to displace it`);
    else if (origin === 'spec') warnings.push(`Backfill ${requestId}, from the spec, starts again after this one.`);
  }
  if (hasEnded(status, block) || listRequests(object).some(({ requestId }) => requestId === block.requestId))
    throw new UsageError(`the request id ${block.requestId} is taken by an earlier backfill; choose another`);
  const { backfill: expected, status: expectedStatus } = computeForecast(withRequest(rule, request), status, [], now);
  if (expected?.failure !== undefined)
    throw new Error(`this backfill would fail, so nothing was changed. ${expected.failure}`);
  const verb = options.dryRun ? 'Would request' : 'Requested';
  const message = `${verb} backfill ${block.requestId} of ${name}, ${formatRange(expectedStatus.backfill?.widenedRange ?? request)}${expected ? `: ${describeWorkload(expected)}` : ''}.`;
  if (options.dryRun && expected?.estimate) warnings.push(describeEstimate(expected.estimate));
  // With --wait, the operator's final message reports the gap.
  if (!options.wait && expected?.gap.length) warnings.push(`${name}: ${describeGap(expected.gap)}`);
  return { block, mustStore: true, message, warnings };
}

function isSameRequest(a: BackfillRequest, b: BackfillRequest): boolean {
  return isDeepStrictEqual({ ...a, requestId: '', maxInFlight: 0 }, { ...b, requestId: '', maxInFlight: 0 });
}

function describeWorkload({ windows: { toRun, toSkip } }: BackfillForecast): string {
  const skipped = toSkip > 0 ? `, and ${toSkip} to skip, which are written or will run as live windows` : '';
  return `${formatCount(toRun, 'window')} to run${skipped}`;
}
