// What a spec asks for, computed without the operator's code.
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { Range } from '../../../src/model/time/ranges.ts';
import { getIntervalMs } from '../users/series.ts';

/** The start of the goal's first window, or Infinity without `spec.history`. */
export function getHistoryFrom(spec: SpecDocument): number {
  const intervalMs = getIntervalMs(spec);
  return spec.history ? Math.ceil(Date.parse(spec.history.from) / intervalMs) * intervalMs : Infinity;
}

/** The start of the first window that history may rewrite, or Infinity. */
export function getRewriteFrom(spec: SpecDocument): number {
  return spec.history?.onChange === 'Rewrite' ? getHistoryFrom(spec) : Infinity;
}

export function isSameVersion(a: SpecDocument, b: SpecDocument): boolean {
  return a.body === b.body && (a.history?.revision ?? 0) === (b.history?.revision ?? 0);
}

/** The windows of `spec` that overlap `range`. */
export function listWindows(spec: SpecDocument, range: Range): Range[] {
  const intervalMs = getIntervalMs(spec);
  const windows: Range[] = [];
  for (let time = Math.floor(range.startTime / intervalMs) * intervalMs; time < range.endTime; time += intervalMs)
    windows.push({ startTime: time, endTime: time + intervalMs });
  return windows;
}
