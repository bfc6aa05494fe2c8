// Converts between instants and local times. A local time is the number that the same clock reading would be in UTC.
import { DAY, HOUR, SECOND } from './duration.ts';
import { LATEST_TIME } from './time.ts';

/** Valid in JavaScript and RE2. It excludes abbreviations: to Node, BST is Bangladesh's time. */
export const TIME_ZONE_PATTERN = '^(UTC|[A-Z][A-Za-z]+(/[A-Z][A-Za-z0-9_+-]*){1,2})$';

// No zone changed its clocks before this.
const FIRST_CHANGE = Date.UTC(1840, 0);
const LAST_FORECAST = Date.UTC(2100, 0);
const MAX_CACHED_OFFSETS = 1024;

export interface ClockChange {
  time: number;
  /** The offsets from UTC on either side. */
  before: number;
  after: number;
}

interface Zone {
  id: string;
  /** A cache: a Temporal lookup takes microseconds, and each reconcile looks up the same few days. */
  offsets: Map<number, number>;
  longJumps?: ClockChange[];
}

const zones = new Map<string, Zone>();

/** Throws if there is no such zone. */
function getZone(name: string): Zone {
  return zones.getOrInsertComputed(name.toLowerCase(), () => ({
    id: new Temporal.ZonedDateTime(0n, name).timeZoneId,
    offsets: new Map(),
  }));
}

export function isTimeZone(name: string): boolean {
  try {
    return new RegExp(TIME_ZONE_PATTERN).test(name) && Boolean(getZone(name));
  } catch {
    return false;
  }
}

export function isUtc(name: string): boolean {
  return /^(Etc\/)?(UTC|UCT|GMT([+-]?0)?|Greenwich|Universal|Zulu)$/.test(name);
}

function lookUpOffset({ id, offsets }: Zone, time: number): number {
  if (offsets.size >= MAX_CACHED_OFFSETS) offsets.clear();
  return offsets.getOrInsertComputed(time, () => {
    const instant = Temporal.Instant.fromEpochMilliseconds(
      Math.floor(Math.min(Math.max(time, FIRST_CHANGE), LATEST_TIME)),
    );
    return instant.toZonedDateTimeISO(id).offsetNanoseconds / 1e6;
  });
}

/** How far a zone's clocks are ahead of UTC. No zone means UTC, here and below. */
export function getUtcOffset(time: number, timeZone: string | undefined): number {
  if (timeZone === undefined) return 0;
  // Propagates NaN, for which Temporal would throw.
  if (Number.isNaN(time)) return NaN;
  const zone = getZone(timeZone);
  const day = Math.floor(time / DAY) * DAY;
  const atMidnight = lookUpOffset(zone, day);
  return atMidnight === lookUpOffset(zone, day + DAY) ? atMidnight : lookUpOffset(zone, time);
}

export function toLocal(time: number, timeZone: string | undefined): number {
  return time + getUtcOffset(time, timeZone);
}

/** When the clocks first reach a local time: the earlier if they show it twice, and the jump if they skip it. */
export function convertFromLocal(local: number, timeZone: string | undefined): number {
  const [before, after] = [getUtcOffset(local - DAY, timeZone), getUtcOffset(local + DAY, timeZone)];
  if (before === after || getUtcOffset(local - before, timeZone) === before) return local - before;
  if (getUtcOffset(local - after, timeZone) === after) return local - after;
  return findClockChanges(local - DAY, local + DAY, timeZone)[0]?.time ?? local - before;
}

/** Finds changes by bisection, so it misses two that cancel out. `matters` receives the net change. */
export function findClockChanges(
  from: number,
  to: number,
  timeZone: string | undefined,
  matters = (change: number): boolean => change !== 0,
): ClockChange[] {
  if (timeZone === undefined) return [];
  const zone = getZone(timeZone);
  const search = (start: number, end: number): ClockChange[] => {
    const [before, after] = [lookUpOffset(zone, start * SECOND), lookUpOffset(zone, end * SECOND)];
    if (!matters(after - before)) return [];
    if (end - start <= 1) return [{ time: end * SECOND, before, after }];
    const middle = Math.floor((start + end) / 2);
    return [...search(start, middle), ...search(middle, end)];
  };
  return search(Math.floor(from / SECOND), Math.ceil(to / SECOND));
}

/** The few times, up to 2100, that a zone's clocks go forward by more than an hour, as when Samoa skipped a day. */
export function findLongClockJumps(timeZone: string | undefined): ClockChange[] {
  if (timeZone === undefined) return [];
  const halfYear = 182.625 * DAY;
  return (getZone(timeZone).longJumps ??= Array.from(
    { length: (LAST_FORECAST - FIRST_CHANGE) / halfYear },
    (_, index) => FIRST_CHANGE + index * halfYear,
  ).flatMap((start) => findClockChanges(start, start + halfYear, timeZone, (change) => change > HOUR)));
}
