import type { Call } from '../kusto/cluster.ts';
import { INJECTED } from '../world.ts';
import type { Report, Work } from './checker.ts';

/** `capacity` is the health check that closes the circuit breaker after an outage. */
const OWNERSHIP_CALLS: Call[] = ['appendLog', 'readLog', 'getTableDetails', 'listFunctions', 'getCapacity'];
const WRITE_CALLS: Call[] = [
  ...OWNERSHIP_CALLS,
  // The schema.
  'getTableColumns',
  'getResultColumns',
  // The lookup of what is already written.
  'listTags',
  'hasUntaggedRows',
  'findOccupiedTime',
  'listDataOperations',
  'readLoggedCommands',
  'compare',
  // The outcome.
  'getOperations',
  'readOperationsLog',
  'readCommandsLog',
  'hasTag',
];
const REWRITE_CALLS: Call[] = [
  ...WRITE_CALLS,
  'getRetention',
  'listViews',
  'countMatches',
  'checkSourceRows',
  'findOldestRowTime',
  'hasRows',
];
const REQUIRED_CALLS: Record<Work, Call[]> = {
  ownership: OWNERSHIP_CALLS,
  liveWrite: WRITE_CALLS,
  backfill: [...WRITE_CALLS, 'getRetention', 'findOldestRowTime'],
  rewrite: REWRITE_CALLS,
  lateRows: [...REWRITE_CALLS, 'findArrivals'],
  reporting: [],
};

export function needsCall(work: Work, call: Call): boolean {
  return REQUIRED_CALLS[work].includes(call);
}

/** Whether the status quotes the error of the broken Kusto call. */
export function hasPersistentFaultMessage({ object }: Report): boolean {
  return JSON.stringify(object.status).includes(`${INJECTED} lasting fault`);
}

/** An error in the operator's log must be one that the simulation caused. */
export function findInternalError(message: string, fields: object): string | undefined {
  const text = JSON.stringify(fields, (_, value) => (value instanceof Error ? value.stack : value));
  return text.includes(INJECTED) && !message.includes('internal') ? undefined : `internal error: ${message} ${text}`;
}
