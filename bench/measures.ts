// Measurements come from the stand-in's records and the kernel, never from the operator's own reports.
import { readFileSync } from 'node:fs';
import type { Write } from '../test/sandbox/kusto/index.ts';
import type { Operator } from '../test/sandbox/operator.ts';

const MS_PER_CPU_TICK = 10;

export function computePercentile(values: number[], rank: number): number {
  return values.toSorted((a, b) => a - b)[Math.max(0, Math.ceil((values.length * rank) / 100) - 1)] ?? NaN;
}

export function getWriteWindow(write: Write): { start: number; end: number } {
  if (!write.window) throw new Error(`A write to ${write.table} declares no window.`);
  return write.window;
}

/** The number of windows in `writes`. One command may hold many. */
export function countWrittenWindows(writes: Write[]): number {
  return writes.reduce((sum, { windows }) => sum + windows.length, 0);
}

/** From a window's close to its arrival at Kusto. The benchmark's live rules have no delay. */
export function getWriteLagMs(write: Write): number {
  return write.receivedAt - getWriteWindow(write).end;
}

/** The percentage of `slots` that had an operation running, on average, between two times. */
export function computeBusyPercent(writes: Write[], slots: number, from: number, to: number): number {
  const spans = writes
    .filter(({ operationId }) => operationId)
    .map(({ receivedAt, endedAt = to }) => Math.min(endedAt, to) - Math.max(receivedAt, from));
  return (100 * spans.reduce((sum, span) => sum + Math.max(0, span), 0)) / (slots * (to - from));
}

function readProcFile({ pid }: Operator, name: string): string {
  return process.platform === 'linux' ? readFileSync(`/proc/${pid}/${name}`, 'utf8') : '';
}

export function readMemoryMiB(operator: Operator): { now: number; peak: number } {
  const status = readProcFile(operator, 'status');
  const read = (field: string): number => Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]) / 1024;
  return { now: read('VmRSS'), peak: read('VmHWM') };
}

/** Returns a function that computes the operator's CPU use since this call, as a percentage of one core. */
export function startCpuMeter(operator: Operator): () => number {
  const [began, before] = [Date.now(), readCpuMs(operator)];
  return () => (100 * (readCpuMs(operator) - before)) / (Date.now() - began);
}

export function readCpuMs(operator: Operator): number {
  const [user, system] = readProcFile(operator, 'stat')
    .replace(/^.*\) /, '')
    .split(' ')
    .slice(11);
  return (Number(user) + Number(system)) * MS_PER_CPU_TICK;
}
