import type { Controller } from '../controller/controller.ts';
import { sleep } from '../../runtime/clock.ts';

const POLL_INTERVAL_MS = 200;

/** Resolves once the leader has run nothing for `idleMs`, and no pending work could run now. */
export async function waitUntilIdle(controller: Controller, idleMs: number): Promise<void> {
  const { clock } = controller;
  for (;;) {
    await sleep(clock, POLL_INTERVAL_MS);
    const sinceProgressMs = clock.monotonic() - controller.progressAt;
    if (!controller.leading() || sinceProgressMs < idleMs || controller.isBusy()) continue;
    const sinceSlotUseMs = Math.min(
      ...controller
        .endpoints()
        .flatMap(({ slots }) => Object.values(slots.lanes).map(({ unchangedForMs }) => unchangedForMs)),
    );
    // A permanently failing window uses a slot on each retry, which must not keep a Job running indefinitely.
    if (sinceSlotUseMs >= idleMs || sinceProgressMs >= 3 * idleMs) return;
  }
}

/** Resolves with the reason if no rule can be listed for `idleMs`, so that a Job fails and does not hang. */
export async function waitForStartUpProblem(controller: Controller, idleMs: number | undefined): Promise<string> {
  const isBlocked = (): boolean => controller.isCrdOutdated() || controller.getUnavailableNamespaces().length > 0;
  for (;;) {
    await (idleMs === undefined ? new Promise(() => {}) : sleep(controller.clock, idleMs));
    const problem = controller.getNotReadyReason();
    if (problem !== undefined && isBlocked()) return problem;
  }
}
