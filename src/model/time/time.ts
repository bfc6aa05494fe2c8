/** 0001-01-01T00:00:00Z: Kusto's first instant, and the origin of the live grid. */
export const EARLIEST_TIME = -62_135_596_800_000;
/** 9999-12-31T00:00:00Z: near the last instant that RFC 3339 can represent. */
export const LATEST_TIME = 253_402_214_400_000;

export const RFC_3339 = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/;

/** Milliseconds since 1970 of an RFC 3339 time, or undefined. Digits past the millisecond are truncated. */
export function parseTime(text: string): number | undefined {
  const upper = text.toUpperCase();
  const day = RFC_3339.exec(upper)?.[1];
  const time = Date.parse(upper);
  if (day === undefined || !(time >= EARLIEST_TIME && time <= LATEST_TIME)) return undefined;
  // Date.parse reads 30 February as 2 March.
  return new Date(day).getUTCDate() === Number(day.slice(8)) ? time : undefined;
}

/** Reads a window's last tick, such as 59.9999999, as the exclusive end that follows it. */
export function parseBound(text: string): number | undefined {
  const time = parseTime(text);
  return time !== undefined && /\.\d{3}9999/.test(text) ? time + 1 : time;
}

const MAX_FORMATTED_TIMES = 512;
/** `toISOString` is slow, and rules on one grid format the same times in every plan. */
const formattedTimes = new Map<number, string>();

export function formatTime(ms: number): string {
  if (formattedTimes.size >= MAX_FORMATTED_TIMES) formattedTimes.clear();
  return formattedTimes.getOrInsertComputed(ms, () => new Date(ms).toISOString().replace('.000Z', 'Z'));
}
