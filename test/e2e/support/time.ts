// Most rules here run on one fixed day in the past. An ingestionDelay of years puts them there, so the real clock's
// hours and days never close a window in the middle of a test.
export const HOUR = 3_600_000;
const DAY_ZERO = Date.parse('2024-03-06T00:00:00Z');

export const formatIso = (time) => new Date(time).toISOString().replace('.000Z', 'Z');

/** Hours from the start of the fixed day, a Wednesday. */
export const formatHour = (count) => formatIso(DAY_ZERO + count * HOUR);

export const createRange = (from, to) => ({ startTime: formatHour(from), endTime: formatHour(to) });

/** The windows that tile a range. */
export const listWindows = (from, to, step = 1) =>
  Array.from({ length: (to - from) / step }, (_, i) => createRange(from + i * step, from + (i + 1) * step));

/** The spec field that makes a rule see this hour as the present. Patch in a later one to close more windows. */
export const createAsOfSpec = (count) => ({
  ingestionDelay: `${Math.floor((Date.now() - Date.parse(formatHour(count))) / 1000)}s`,
});

/** The spec fields of a rule on the real clock. */
export const EVERY_SECOND = { interval: '1s', ingestionDelay: '0s' };

export const createBackfillSpec = (from, to, fields = {}) => ({
  backfill: { requestId: 'first', ...createRange(from, to), ...fields },
});
