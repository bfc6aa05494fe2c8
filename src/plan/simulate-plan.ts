// Runs the planner to a fixed point, with the status store and the log simulated in memory. Pure.
import { compareEpochs, type LedgerVersion } from '../model/ledger/ledger-version.ts';
import { isSameData } from '../model/same-data.ts';
import type { Status } from '../model/api/status.ts';
import { planRule, type Plan } from './plan.ts';
import { type LookupResults, type LookupRequest } from './lookups.ts';
import type { Claim, Notice, Slots, Snapshot } from './snapshot.ts';

const MAX_ITERATIONS = 200;

export interface SimulationOptions {
  /** Each claim takes one slot of its lane, and never returns it. */
  freeSlots: Slots;
  /** The result of a lookup, or undefined to leave it pending. */
  runLookup: (lookupRequest: LookupRequest) => { value: unknown } | { statusReason: unknown } | undefined;
  /** Maps a planned status to the status that the next iteration reads. */
  storeStatus: (status: Status) => Status;
  /** Keeps `log.endedRequests` at its initial value, as when appends to the log fail. */
  freezeEndedRequests?: boolean;
}

export interface SimulationResult {
  /** False if the state was still changing after `MAX_ITERATIONS`. */
  converged: boolean;
  lastPlan: Plan;
  status: Status;
  facts: LookupResults;
  /** Of all iterations, in order. */
  claims: Claim[];
  notices: Notice[];
}

/** Plans, stores and runs lookups, as the reconciler does, until an iteration changes nothing. Time does not advance. */
export function simulatePlan(initial: Snapshot, options: SimulationOptions): SimulationResult {
  const slots = { ...options.freeSlots };
  const claims: Claim[] = [];
  const notices: Notice[] = [];
  let { status, log, lookupResults } = initial;
  for (let iteration = 1; ; iteration += 1) {
    const lastPlan = planRule(
      { ...initial, status, log, lookupResults, nonce: `${initial.nonce}-${iteration}` },
      slots,
    );
    const storedStatus = options.storeStatus(lastPlan.status);
    let changed = lastPlan.changed || !isSameData(storedStatus, status);
    status = storedStatus;

    claims.push(...lastPlan.claims);
    notices.push(...lastPlan.notices);
    for (const { attempt } of lastPlan.claims) slots[attempt.lane] = Math.max(0, slots[attempt.lane] - 1);

    for (const lookupRequest of lastPlan.lookupRequests) {
      const { kind, key } = lookupRequest;
      const result = lookupResults[kind]?.key === key ? undefined : options.runLookup(lookupRequest);
      if (!result) continue;
      lookupResults = { ...lookupResults, [kind]: { key, ...result } };
      changed = true;
    }

    const { ownershipRecord } = lastPlan;
    const isLogged = log.versions.some(
      ({ writer, term, holder }) =>
        writer === ownershipRecord?.writer && term === ownershipRecord.term && holder === ownershipRecord.holder,
    );
    if (ownershipRecord?.kind === 'Ledger' && !ownershipRecord.status && !isLogged) {
      const version: LedgerVersion = {
        ...ownershipRecord,
        time: initial.now,
        released: false,
        local: true,
        confirmed: true,
        heartbeatAgeMs: 0,
        alive: true,
        status: () => undefined,
      };
      log = { ...log, versions: [...log.versions, version].sort(compareEpochs) };
      changed = true;
    }
    if (!options.freezeEndedRequests) log = { ...log, endedRequests: status.endedRequests };

    if (!changed || iteration === MAX_ITERATIONS)
      return { converged: !changed, lastPlan, status, facts: lookupResults, claims, notices };
  }
}
