import { describe, expect, test } from 'vitest';
import { proveScan } from '../../src/kql/analysis/scan/prove-scan.ts';
import { canCompareRanges, enableScan } from '../../src/kql/analysis/scan/scan-rule.ts';
import { listRangeColumns } from '../../src/kql/analysis/scan/window-filter.ts';
import { withStoredFunctions } from '../../src/kql/resolve-rule.ts';
import { tokenizeKql } from '../../src/kql/syntax/lexer.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { buildRule, generateItems } from './fixtures.ts';
import { ACCEPTED, IN_WINDOW, REJECTED, ROWS } from './scan-cases.ts';

const proveHourly = (body: string) => proveScan(tokenizeKql(body), HOUR);
const toProblem = (reason: string) => ({ problem: expect.stringContaining(reason) });

describe('proveScan', () => {
  test.each(ACCEPTED)('accepts %s', (body, timeColumns) => {
    expect(proveHourly(body)).toEqual({ timeColumns });
  });

  test.each(Object.entries(REJECTED).flatMap(([reason, bodies]) => bodies.map((body) => [body, reason])))(
    'rejects %s',
    (body, reason) => expect(proveHourly(body)).toEqual(toProblem(reason)),
  );

  test.each(['extend todatetime(Tags.At)', 'mv-expand Tags.At', 'mv-apply Item = Items on (union Other)'])(
    'drops a time column that `%s` may overwrite without naming it',
    (stage) => expect(proveHourly(`T | where Tags_At ${IN_WINDOW} | ${stage}`)).toEqual({ timeColumns: [] }),
  );

  test('stops at a body that expands exponentially', () => {
    const lets = generateItems(40, (index) => `let T${index + 1} = union T${index}, T${index};`);
    expect(proveHourly(`let T0 = ${ROWS}; ${lets.join(' ')} T40`)).toEqual(toProblem('too complex'));
  });
});

describe('analyzeScan', () => {
  test.each([
    [{ interval: '1d' }, 'startofday(At)', 'startofday(At, 1)'],
    [{ interval: '7d' }, 'bin(At, 7d)', 'startofweek(At)'],
    [{ interval: '90m' }, 'bin(At, 45m)', 'bin(At, 1h)'],
    [{ interval: '1h', offset: '20m' }, 'bin(At, 20m)', 'bin(At, 1h)'],
    [{ interval: '1d', offset: '6h' }, 'bin(At, 6h)', 'startofday(At)'],
    [{ interval: '1h', timeZone: 'Asia/Kolkata' }, 'bin(At, 30m)', 'bin(At, 1h)'],
    [{ interval: '1d', timeZone: 'Europe/Oslo' }, 'bin(At, 15m)', 'startofday(At)'],
    [{ interval: '1mo' }, 'startofday(At)', 'bin(At, 30d)'],
    [{ interval: '1mo', offset: '-2h' }, 'bin(At, 2h)', 'bin(At, 1d)'],
  ])('with %j accepts %s and rejects %s', (schedule, accepted, rejected) => {
    const proofs = [accepted, rejected].map(
      (key) => buildRule({ ...schedule, body: `${ROWS} | summarize count() by B = ${key}` }).scan,
    );
    expect(proofs).toEqual([{ timeColumns: ['B'] }, toProblem('does not group by')]);
  });

  test.each([
    [{ body: `${ROWS} | lookup Hourly on Host` }, 'reads its own table'],
    [{ body: `${ROWS} | evaluate bag_unpack(Tags)` }, 'columns depend on its rows'],
    [{ body: `T | as Named | where At ${IN_WINDOW}` }, 'cannot be the body of a function'],
    [{ body: `let Top = view () { ${ROWS} | take 1 }; union To* | where At ${IN_WINDOW}` }, 'body of a function'],
    [{ body: `let _startTime = ago(1d); ${ROWS}` }, 'its filter on the window'],
    [{ body: ROWS, replaceWhere: 'At == _startTime' }, 'its replaceWhere'],
  ])('rejects %j', (spec, reason) => expect(buildRule(spec).scan).toEqual(toProblem(reason)));

  describe('with stored functions', () => {
    const RANGE = '(A:datetime, B:datetime)';
    const FUNCTIONS = [
      { name: 'Read', parameters: RANGE, body: '{ T | where At between (A .. B) }' },
      { name: 'Totals', parameters: RANGE, body: '{ Read(A, B) | summarize count() by bin(At, 1h) }' },
      { name: 'Largest', parameters: RANGE, body: '{ Read(A, B) | top 1 by X }' },
      { name: 'Twice', parameters: '(X:long)', body: '{ X * 2 }' },
      { name: 'format_gap', parameters: '(X:long)', body: '{ X - prev(X) }' },
      { name: 'History', parameters: '()', body: '{ Hourly }' },
    ];
    test.each([
      ['Totals(_startTime, _endTime)', { timeColumns: ['At'] }],
      ['Read(_startTime, _endTime) | extend Y = Twice(X)', { timeColumns: ['At'] }],
      ['Read(_endTime, _startTime)', toProblem('its filter on the window')],
      ['Largest(_startTime, _endTime)', toProblem('`top`')],
      ['let Read = (A:datetime, B:datetime) { T | take 1 }; Totals(_startTime, _endTime)', { timeColumns: ['At'] }],
      [`${ROWS} | sort by At | extend Y = format_gap(X)`, toProblem('`prev`')],
      [`${ROWS} | lookup History on Host`, toProblem('reads its own table')],
    ])('%s', (body, expected) => expect(withStoredFunctions(buildRule({ body }), FUNCTIONS).scan).toEqual(expected));
  });
});

test.each([
  [{ timeColumn: 'At', labels: [] }, ['At']],
  [{ anyOf: ['At', 'Old', 'At'].map((timeColumn) => ({ timeColumn, labels: [] })) }, ['At', 'Old']],
  [{ text: `At ${IN_WINDOW} and (Region == "a" or Region == "b")` }, ['At']],
  [{ text: 'At >= _startTime and At <= _endTime' }, ['At']],
  [{ text: 'At >= _startTime and At < _endTime' }, undefined],
  [{ text: 'At == _startTime' }, undefined],
  [{ text: `At ${IN_WINDOW} or Old ${IN_WINDOW}` }, undefined],
  [{ text: `At ${IN_WINDOW} and Day == startofday(_startTime)` }, undefined],
  [{ text: `(At ${IN_WINDOW}` }, undefined],
])('listRangeColumns(%j) is %j', (predicate, expected) => expect(listRangeColumns(predicate)).toEqual(expected));

test('enableScan limits a command by its rows and by maxWindowsPerCommand', () => {
  expect(enableScan(buildRule(), 1000)).toMatchObject({ usesScan: true, maxWindowsPerCommand: 2000 });
  expect(enableScan(buildRule(), 3e6).maxWindowsPerCommand).toBe(1);
  expect(enableScan(buildRule({ maxWindowsPerCommand: 500 })).maxWindowsPerCommand).toBe(500);
  expect(enableScan(buildRule({ body: `${ROWS} | count` })).usesScan).toBeUndefined();
});

test('canCompareRanges requires that a time column of the result fills the column of the predicate', () => {
  const rule = buildRule({ body: ROWS });
  const projection = [
    { name: 'At', column: 'Time', type: 'datetime' },
    { name: 'Seen', column: 'Seen', type: 'datetime' },
  ];
  const [byTime, bySeen] = ['Time', 'Seen'].map((timeColumn) => ({ timeColumn, labels: [] }));
  expect(canCompareRanges(enableScan(rule), projection, byTime)).toBe(true);
  expect(canCompareRanges(rule, projection, byTime)).toBe(false);
  expect(canCompareRanges(enableScan(rule), projection, bySeen)).toBe(false);
  expect(canCompareRanges(enableScan(rule), projection, { anyOf: [byTime, bySeen] })).toBe(false);
});
