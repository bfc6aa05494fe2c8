// An attempt is one command over a range of windows, from its claim to its outcome.
import { SECOND } from '../time/duration.ts';
import type { Range } from '../time/ranges.ts';
import type { Attempt, Lane } from '../api/status.ts';
import { computeDigest } from '../text.ts';

/** No claim is made further ahead of its window's close. */
export const MAX_LEAD_MS = 45 * SECOND;
/** Time for a large fleet's writes to be sent and to end, so that the next claim can record them. */
const BURST_MS = 15 * SECOND;
const MAX_QUEUEING_MS = 10 * SECOND;

/** How far ahead a rule claims, if the process as a whole claims `leadMs` ahead. */
export function getRuleLeadMs(intervalMs: number, leadMs: number = MAX_LEAD_MS): number {
  return Math.min(leadMs, Math.max(intervalMs / 2, intervalMs - BURST_MS));
}

/** Rules that need long to claim also queue to be sent, so a claim made ahead lives this much longer. */
export function getQueueingMs(leadMs: number): number {
  return Math.min(MAX_QUEUEING_MS, Math.floor(leadMs / 3));
}

/** How much longer than any other a claim made ahead can live. */
export function getMaxLeadMs(intervalMs: number = Infinity): number {
  return getRuleLeadMs(intervalMs) + getQueueingMs(getRuleLeadMs(intervalMs));
}

/** Work that could be claimed. Every source of work, live or not, produces this type. */
export interface Candidate extends Range {
  lane: Lane;
  /** By default, what the lane and the request imply. */
  kind?: 'Append' | 'Replace';
  tries?: number;
  repair?: true;
  indivisible?: true;
  removes?: number;
  adds?: number;
}

export interface ClaimParameters {
  id: string;
  now: number;
  settleMs: number;
  /** How far ahead the rule claims. */
  leadMs?: number;
}

/** How an attempt ended. `kept` is a Replace that was left out to save the old rows; `released` never ran. */
export type Outcome =
  | { state: 'written' }
  | { state: 'kept' }
  | { state: 'released' }
  | { state: 'failed'; reason: string; permanent: boolean; leftNoTrace?: true };

export type AttemptResult = Outcome | { state: 'unsettled'; unknown?: Attempt['unknown']; lastError?: string };

/** The first term names the process, so that one search term finds all of its commands in Kusto's logs. */
export function createAttemptId(processId: string | undefined, uniqueValue: unknown): string {
  return `${computeDigest(processId ?? '', 8)}-${computeDigest(uniqueValue, 23)}`;
}

/** The first term of a client request id. For an id of version 0.2, that is the whole attempt id. */
export function getProcessTerm(requestId: string): string {
  return requestId.split(/[-;]/)[0] ?? '';
}

/** With the tag in it, Kusto's own logs say which range a command wrote, even after a crash. */
export function formatClientRequestId({ id, tag, removes }: Attempt): string {
  return tag?.startsWith('sr2:') ? `${id};${tag}${removes ? `;removes=${removes}` : ''}` : id;
}

/** The rows that a Replace was seen to match, which Kusto's own record leaves out. */
export function parseRemovedRowCount(requestId: string): number {
  return Number(/;removes=(\d+)$/.exec(requestId)?.[1] ?? 0);
}

/** A fence attempt for writes whose claims were lost, which may be sent for `sendableMs`. It blocks all other work. */
export function createFenceAttempt(
  { id, now, settleMs }: ClaimParameters,
  sendableMs: number = getMaxLeadMs(),
): Attempt {
  const sendBy = now + Math.ceil(sendableMs + settleMs / 2);
  return { id, lane: 'live', kind: 'Lost', startTime: now, endTime: now, claimedAt: now, sendBy };
}

/**
 * How long after an attempt is first observed its request, if one was sent, is guaranteed to be in Kusto's log.
 * It uses only the difference of the claimant's two times, so the clocks need not agree.
 */
export function getSettleWaitMs(attempt: Attempt, settleMs: number): number {
  return attempt.kind === 'Inherited' ? 0 : attempt.sendBy - attempt.claimedAt + settleMs / 2;
}
