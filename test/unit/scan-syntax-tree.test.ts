// Holds the operator's analysis, which reads only tokens, to a checker over Microsoft's syntax tree.
import { expect, test } from 'vitest';
import { isRowWiseFunction } from '../../src/kql/analysis/scan/functions.ts';
import { proveScan } from '../../src/kql/analysis/scan/prove-scan.ts';
import { tokenizeKql } from '../../src/kql/syntax/lexer.ts';
import { addWindows, resolveGrid } from '../../src/model/time/grid.ts';
import { generateItems, getHourTime } from './fixtures.ts';
import { generateSpecs } from './scan-bodies.ts';
import { ACCEPTED, REJECTED } from './scan-cases.ts';
import { BUILT_IN_FUNCTIONS, checkDistributive, NotDistributive, WINDOW_FUNCTIONS } from './scan-checker.ts';

const HOURLY = { interval: '1h' };
const listEdgeTimes = (schedule) =>
  generateItems(40, (step) => addWindows(getHourTime(0), resolveGrid(schedule), step));

test('the checker confirms each accepted body and its time columns', async () => {
  const specs = [...ACCEPTED.map(([body]) => ({ body, schedule: HOURLY })), ...(await generateSpecs(400))];
  let acceptedCount = 0;
  for (const { body, schedule } of specs) {
    const proof = proveScan(tokenizeKql(body), resolveGrid(schedule));
    if (proof.problem !== undefined) continue;
    acceptedCount += 1;
    expect(checkDistributive(body, listEdgeTimes(schedule)), body).toEqual(expect.arrayContaining(proof.timeColumns));
  }
  expect(acceptedCount).toBeGreaterThan(120);
});

test.each(Object.values(REJECTED).flat())('the checker rejects %s', (body) => {
  expect(() => checkDistributive(body, listEdgeTimes(HOURLY))).toThrow(NotDistributive);
});

test('no pattern of the allow-list matches a window function', () => {
  const windowFunctions = BUILT_IN_FUNCTIONS.filter((name) => WINDOW_FUNCTIONS.test(name));
  expect(windowFunctions).toContain('row_cumsum');
  expect(windowFunctions.filter(isRowWiseFunction)).toEqual([]);
});
