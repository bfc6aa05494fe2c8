// The lifecycle of a write: admission, the operation, its run time and faults, and its ending.
import { setTimeout as sleep } from 'node:timers/promises';
import { KustoError, toKustoError } from './errors.ts';
import { type TriggeredFault, type WriteFault, runWithFault } from './faults.ts';
import type { Ending, Operation } from './operations.ts';
import { type Result, createResult } from './results.ts';
import type { Call, Service, Write } from './service.ts';

export type Work =
  | { tagHit: string }
  | {
      commit(): Promise<void>;
      discard(): Promise<void>;
      /** The tag that another write has committed since this one started, if that suppresses it. */
      findTagHit?(): string | undefined;
    };
type Compute = () => Promise<Work>;

export const NO_EXTENT = '00000000-0000-0000-0000-000000000000';

function syncResult({ settings }: Service, { kind, extentId, rowsAdded, rowsRemoved }: Write): Result {
  const isAppend = kind === 'TableSetOrAppend' || kind === 'TableAppend';
  const hasRow = !isAppend || extentId !== undefined || settings.emptyWriteResult === 'zero-extent-id';
  return createResult(
    { ExtentId: 'guid', RowCount: 'long', RemovedRowCount: 'long' },
    hasRow ? [[extentId ?? NO_EXTENT, rowsAdded, rowsRemoved]] : [],
  );
}

/** Undefined if an ingestion slot is free. */
export function findThrottlingError({ settings, operations }: Service, commandType: string): KustoError | undefined {
  if (operations.running + settings.otherIngestions < settings.capacity) return undefined;
  const details = `CommandType: '${commandType}', Capacity: ${settings.capacity}, Origin: 'CapacityPolicy/Ingestion'`;
  return new KustoError(
    429,
    `The management command was aborted due to throttling. Retrying after some backoff might succeed. ${details}`,
  );
}

/** Rows are computed at the start and become visible at the end, so data that arrives in between is missed. */
async function run(
  { settings, commits }: Service,
  write: Write,
  operation: Operation,
  compute: Compute,
  triggeredFault?: TriggeredFault<WriteFault>,
): Promise<Ending> {
  const fault = triggeredFault?.fault ?? {};
  const runTimeMs =
    fault.runTimeMs ?? (typeof settings.runTimeMs === 'function' ? settings.runTimeMs(write) : settings.runTimeMs);
  const due = Promise.all([
    runTimeMs > 0 && sleep(runTimeMs, undefined, { ref: false }),
    fault.hold && triggeredFault?.released,
  ]);
  const cancellation = Promise.withResolvers<'cancelled'>();
  const ingestsFromQuery = write.kind === 'TableSetOrAppend' || write.kind === 'TableAppend';
  if (ingestsFromQuery && !fault.ignoreCancel) operation.cancel = () => cancellation.resolve('cancelled');

  let work = await compute();
  const cancelled = (await Promise.race([cancellation.promise, due])) === 'cancelled';
  operation.cancel = undefined;
  if ('commit' in work) {
    const tagHit = work.findTagHit?.();
    if (tagHit) {
      await work.discard();
      work = { tagHit };
    }
  }

  const state = cancelled ? 'Canceled' : (fault.state ?? ('tagHit' in work ? settings.tagHitState : 'Completed'));
  let reason = cancelled
    ? 'The operation was canceled.'
    : (fault.reason ?? `The sandbox was told to end this operation as ${state}.`);
  if ('tagHit' in work) {
    if (!cancelled && !fault.state) reason = `An extent with the tag '${work.tagHit}' already exists.`;
  } else if (!cancelled && (fault.commits ?? ['Completed', 'PartiallySucceeded'].includes(state))) {
    await work.commit();
    commits.push(write);
    if (write.rowsAdded > 0) operation.added = { table: write.table, rowCount: write.rowsAdded };
  } else {
    await work.discard();
  }
  return {
    state,
    reason: state === 'Completed' ? '' : reason,
    shouldRetry: fault.shouldRetry ?? ['Throttled', 'Abandoned'].includes(state),
  };
}

/** An error from `check` rejects the request. An error from the function that it returns fails the operation. */
export async function submitWrite(
  call: Call,
  write: Write,
  async: boolean,
  check: () => Promise<Compute>,
): Promise<Result> {
  const { service } = call;
  if (call.direct) {
    const work = await (await check())();
    if ('commit' in work) await work.commit();
    return syncResult(service, write);
  }

  service.writes.push(write);
  const triggeredFault = service.writeFaults.triggerFault(write);
  return runWithFault(triggeredFault, async () => {
    const { invalidWrite, throttledWrite, loggedDatabase } = service.settings;
    const { kind, clientRequestId, text } = write;
    const database = loggedDatabase === 'guid' ? call.database.id : write.database;
    // It is an Ending if the operation fails before it runs.
    let admission: Compute | Ending = await check().catch((error: unknown) => {
      const { message } = toKustoError(error);
      if (!async || invalidWrite === 'refused' || !message.startsWith('Semantic error')) throw error;
      return { state: invalidWrite, reason: message, shouldRetry: false };
    });
    const throttlingError = findThrottlingError(service, kind);
    if (throttlingError) {
      if (!async || throttledWrite === 'status') throw throttlingError;
      admission = { state: 'Throttled', reason: throttlingError.message, shouldRetry: true };
    }
    const logLagMs = triggeredFault?.fault.logLagMs ?? service.settings.logLagMs;
    const operation = service.operations.start({
      kind,
      database,
      clientRequestId,
      text,
      logLagMs,
      forgotten: triggeredFault?.fault.forget,
    });
    write.operationId = operation.id;
    write.state = 'InProgress';

    const ended = (
      typeof admission === 'function'
        ? run(service, write, operation, admission, triggeredFault)
        : Promise.resolve(admission)
    )
      .catch((error): Ending => ({ state: 'Failed', reason: toKustoError(error).message, shouldRetry: false }))
      .then((ending) => {
        service.operations.end(operation, ending);
        write.state = ending.state;
        write.endedAt = Date.now();
        return ending;
      });
    if (async) return createResult({ OperationId: 'guid' }, [[operation.id]]);

    const { state, reason, shouldRetry } = await ended;
    if (state !== 'Completed' && state !== 'Skipped') throw new KustoError(shouldRetry ? 520 : 400, reason);
    return syncResult(service, write);
  });
}
