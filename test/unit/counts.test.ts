// The counts that a Replace is checked against, compared with a table that knows the rows of each hour.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { overlapsRange, type Range, mergeRanges } from '../../src/model/time/ranges.ts';
import { type CountedCommand, computeRowCounts } from '../../src/model/ledger/row-counts.ts';
import { toHour, createHourRange, generateItems } from './fixtures.ts';
import { seeded } from './property.ts';

const HOURS = 16;
const steps = fc.array(
  fc.record({
    from: fc.nat(HOURS - 4),
    rows: fc.array(fc.nat(9), { minLength: 1, maxLength: 4 }),
    replaces: fc.boolean(),
  }),
  { maxLength: 12 },
);
type Steps = typeof steps extends fc.Arbitrary<infer Value> ? Value : never;

const total = (rows: number[]) => rows.reduce((sum, each) => sum + each, 0);
const within = (table: number[], { startTime, endTime }: Range) =>
  total(table.slice(toHour(startTime), toHour(endTime)));

/** `foreign` rows are in each hour from the start, and a Replace removes them too. */
function run(script: Steps, foreign = 0) {
  const [ours, theirs] = [generateItems(HOURS, () => 0), generateItems(HOURS, () => foreign)];
  const commands = script.map(({ from, rows, replaces }, time): CountedCommand => {
    const range = createHourRange(from, from + rows.length);
    const rowsRemoved = replaces ? within(ours, range) + within(theirs, range) : undefined;
    for (const [i, added] of rows.entries()) {
      if (replaces) [ours[from + i], theirs[from + i]] = [0, 0];
      ours[from + i] += added;
    }
    return { ...range, time, replaces, rows: total(rows), rowsRemoved };
  });
  return { ours, commands };
}

test('counts cover the time of the commands once, in whatever order the log gives them', async () => {
  await fc.assert(
    fc.property(steps, (script) => {
      const { commands } = run(script);
      const counts = computeRowCounts(commands);
      expect(mergeRanges(counts)).toEqual(mergeRanges(commands));
      expect(counts.filter((count, i) => counts.slice(0, i).some((other) => overlapsRange(count, other)))).toEqual([]);
      expect(computeRowCounts(commands.toReversed())).toEqual(counts);
    }),
    seeded,
  );
});

test('a count is exact where the ledger wrote all the time that it has replaced', async () => {
  const firstPass = fc.array(fc.array(fc.nat(9), { minLength: 4, maxLength: 4 }), { minLength: 4, maxLength: 4 });
  await fc.assert(
    fc.property(firstPass, steps, (first, script) => {
      const { ours, commands } = run([...first.map((rows, i) => ({ from: 4 * i, rows, replaces: false })), ...script]);
      for (const count of computeRowCounts(commands)) expect(count.rows).toBe(within(ours, count));
    }),
    seeded,
  );
});

test("a count never falls short of the ledger's rows, even where Kusto did not say what it removed", async () => {
  await fc.assert(
    fc.property(steps, fc.func(fc.boolean()), (script, isSilent) => {
      const { ours, commands } = run(script);
      const onAttemptUpdate = commands.map((command) =>
        isSilent(command.time) ? { ...command, rowsRemoved: undefined } : command,
      );
      for (const count of computeRowCounts(onAttemptUpdate))
        expect(count.rows).toBeGreaterThanOrEqual(within(ours, count));
    }),
    seeded,
  );
});

test("a Replace over others' rows counts only its own", () => {
  const { commands } = run([{ from: 0, rows: [2, 3], replaces: true }], 100);
  expect(computeRowCounts(commands)).toEqual([{ ...createHourRange(0, 2), rows: 5 }]);
});
