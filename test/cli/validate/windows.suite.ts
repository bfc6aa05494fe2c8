import { describe, expect, test } from 'vitest';
import { analyseQuery } from '../../../src/cli/commands/validate/language/analyse.ts';
import { checkRule } from '../../../src/cli/commands/validate/rule.ts';
import { runWithStepLimit, recordSteps } from '../../../src/cli/commands/validate/step-limit.ts';
import { createManifest, excludeUndated, WINDOWED } from '../manifests.ts';

const IN = 'between (_startTime .. _endTime)';
const STAMP = '| extend Window = _startTime';

const checkBody = async (body, spec = {}) => (await checkRule(createManifest('r', { body, ...spec }), {})).problems;
const listVerdicts = async (body, spec = {}) =>
  (await checkBody(body, spec)).map(({ severity, code }) => `${severity} ${code}`);
// The operator's BinSplit covers plain bins. Any other bucket that crosses an edge cannot identify its window.
const PARTIAL_ROWS = expect.stringMatching(/^(error BinSplit|warning (TimeOutsideWindow|NoTimeColumn))$/);

/** Each finding as its code and the word that it points at. */
async function findProblems(body, spec = {}) {
  const problems = excludeUndated(await checkBody(body, spec));
  return problems.map(({ code, offset }) => `${code} ${/^\w*/.exec(body.slice(offset))?.[0]}`);
}

describe('sources', () => {
  test.each([
    `U | count ${STAMP}`,
    `U | summarize Total = sum(Value) ${STAMP} | where Window ${IN}`,
    `U | extend Inside = At ${IN}`,
    `U | summarize countif(At ${IN})`,
    `U | summarize Total = count(), Last = max(At) by Host | where Last ${IN}`,
    `U | where At ${IN} or Level == "error"`,
    `U | where At !${IN}`,
    'U | where _endTime >= At | summarize count() by bin(At, 1m)',
    'U | where At <= _endTime | summarize count()',
    `U | where At between (datetime(2020-01-01) .. _endTime) | summarize count() by bin(At, 1h) ${STAMP}`,
    'let since = _startTime; U | where At >= since',
    `U | where At >= _startTime ${STAMP}`,
    `union (${WINDOWED}), U`,
    `let unused = ${WINDOWED}; U`,
    `let cut = (rows: (At: datetime), until: datetime) { rows | where At <= until }; U | invoke cut(_endTime)`,
    `${WINDOWED} | join (U | summarize Total = count() by Host) on Host`,
    `${WINDOWED} | join kind=fullouter U on Host`,
    `${WINDOWED} | join (U | where At >= _startTime) on Host`,
    `${WINDOWED} | extend Share = Value / toscalar(U | summarize sum(Value))`,
    `U | join kind=leftouter (${WINDOWED}) on Host`,
    `U | where Host in (Hosts | project Host) | make-series count() on At to _endTime step 1m`,
    `U() ${STAMP}`,
    'U | where isnotnull(_startTime) | sort by At - _startTime',
    `${WINDOWED} | join (U | project Id, At) on Id`,
    `U | summarize count() by Host | join kind=leftouter (${WINDOWED}) on Host ${STAMP}`,
    `U | join kind=inner (${WINDOWED}) on Id | summarize count() by bin(At, 1h)`,
    `U | join kind=leftsemi (${WINDOWED} | distinct Id) on Id | project At, Id`,
    `U | where Id in (${WINDOWED} | project Id) | summarize count() by bin(At, 1h)`,
    `let ids = ${WINDOWED} | distinct Id; U | where Id !in (ids) | project At, Id`,
    `${WINDOWED} | join U on Id | extend Delay = At1 - At`,
    `${WINDOWED} | join (U | summarize max(Value) by Id, Hour = bin(At, 1h)) on Id`,
    `${WINDOWED} | join (U | summarize Times = make_list(At) by Id) on Id`,
    `${WINDOWED} | lookup (U | summarize Share = max(Value) / count() by Id) on Id`,
    `union NoRowsEmpty, U, (${WINDOWED})`,
    `find in (U) where Level == "error" ${STAMP}`,
  ])('is unbounded: %s', async (body) => {
    expect(await findProblems(body)).toEqual(['SourceUnbounded U']);
  });

  test.each(['NonEmptyCarts', 'carts_not_empty'])('%s is not taken for an empty function', async (name) => {
    expect(await findProblems(`union ${name}, (${WINDOWED})`)).toEqual([`SourceUnbounded ${name}`]);
  });

  test('a table that is cut to the window in one place is no table of names in another', async () => {
    expect(await findProblems(`${WINDOWED} | join kind=leftanti (T | distinct Host) on Host`)).toEqual([
      'SourceUnbounded T',
    ]);
  });

  test.each([
    'T | where _startTime <= At | where not(At > _endTime)',
    'T | where bin(At, 1h) == _startTime',
    'T | where _endTime - At between (0s .. 1h - 1tick)',
    `T | where At between (_startTime - 5m .. _endTime - 5m) | summarize count() ${STAMP}`,
    `${WINDOWED} | lookup (Hosts | summarize Zone = tostring(make_list(Zone)[0]) by Host) on Host`,
    `${WINDOWED} | lookup (Hosts | summarize Zones = strcat_array(make_set(Zone), ",") by Host) on Host`,
    `${WINDOWED} | lookup (Hosts | summarize arg_max(At, Zone) by Host) on Host`,
    `${WINDOWED} | summarize count() by Host | join kind=rightouter Hosts on Host ${STAMP}`,
    `Hosts | project Host, Zone | join (${WINDOWED}) on Host | summarize count() by Zone, bin(At, 1h)`,
    `Hosts | where Host in (${WINDOWED} | project Host) | summarize count() by Zone ${STAMP}`,
    `union isfuzzy=true EventsEmpty, EventSchema(), (${WINDOWED})`,
    `let columns = () { datatable(At: datetime) [] }; union columns(), (${WINDOWED})`,
    `union (U | take 0), (V | where false), (W | where 1 == 0), (${WINDOWED})`,
    `T | where todatetime(Fields.stamp) ${IN} | summarize count() by bin(todatetime(Fields.stamp), 5m)`,
    `T | where ingestion_time() ${IN}`,
    `T | where Opened ${IN} or Closed ${IN}`,
    `T | summarize count() by bin(At, 5m) | where At ${IN}`,
    `T | summarize arg_max(At, *) by Id | where At ${IN}`,
    `T | where At <= _endTime | summarize arg_max(At, *) by Host ${STAMP}`,
    `T | where IsWithin(At, _startTime, _endTime)`,
    `T | invoke Cut(_startTime, _endTime)`,
    `database("Other").Rollup(_startTime, _endTime)`,
    `let inside = (at: datetime) { at ${IN} }; T | where inside(At)`,
    `let cut = (rows: (At: datetime)) { rows | where At ${IN} }; union cut(T), (U | invoke cut())`,
    `let rows = view() { ${WINDOWED} }; rows | as once | union once`,
    `union T, U | lookup Hosts on Host | where At ${IN}`,
    `Hosts | join kind=inner (${WINDOWED}) on Host | summarize count() by Zone`,
    `${WINDOWED} | lookup Hosts on Host | where At >= _startTime | summarize sum(Value) by Zone`,
    `${WINDOWED} | mv-apply Item = Items on (extend Twice = 2 * Item | summarize sum(Twice))`,
    `${WINDOWED} | where Host in (toscalar(Hosts | summarize make_list(Host)))`,
    `${WINDOWED} | join kind=leftouter (Hosts | summarize arg_max(At, *) by Host) on Host`,
    `${WINDOWED} | join kind=leftanti (T | where At < _startTime) on Host`,
    `${WINDOWED} | where Host in (Hosts | project Host) and Value > toscalar(Limits | take 1)`,
    `${WINDOWED} | count | union (Hourly | where At < _startTime | top 1 by At) | summarize sum(Count)`,
    'range At from _startTime to _endTime step 1m | join kind=leftouter (T | summarize count() by bin(At, 1m)) on At',
    'T | make-series count() on At from _startTime to _endTime step 5m',
    `Hosts | join kind=leftanti (${WINDOWED}) on Host | count ${STAMP}`,
    'T | mv-expand Minute = range(_startTime, _endTime, 1m) | where Opened <= Minute and Closed >= Minute',
    'T | where At == _endTime',
    `search in (T, U) "error" and At ${IN}`,
    `T | partition hint.strategy=native by Host (where At ${IN} | top 1 by Value)`,
    `Hosts // validate: allow SourceUnbounded\n| count ${STAMP}`,
  ])('is bounded: %s', async (body) => {
    expect(await findProblems(body)).toEqual([]);
  });

  test('only a warning can be allowed', async () => {
    expect(await findProblems('U | where At <= _endTime // validate: allow SourceUnbounded')).toEqual([
      'SourceUnbounded U',
    ]);
  });

  test.each([
    ['between (_endTime .. _startTime)', ['WindowReversed At']],
    ['between (_startTime .. 1h)', ['WindowsOverlap At']],
    ['between (_startTime - 1h .. _endTime) | summarize count() by bin(At, 5m)', ['WindowsOverlap At']],
    ['between (startofday(_startTime) .. _endTime) | summarize count() by startofday(At)', ['WindowsOverlap At']],
    ['between (_startTime - 1h .. _endTime) | summarize count() by bin(At, 5m) | where At >= _startTime', []],
    [`between (_startTime - 1d .. _endTime) | summarize avg(Value) ${STAMP}`, []],
  ])('other bounds: %s', async (rest, expected) => {
    expect(await findProblems(`T | where At ${rest}`)).toEqual(expected);
  });
});

describe('bounds that read less or more than the window', () => {
  const DAILY = { interval: '1d' };
  const OSLO = { interval: '1d', timeZone: 'Europe/Oslo' };
  test.each([
    ['At between (bin(_startTime, 1h) .. bin(_endTime, 1h))', {}, 'error WindowGap'],
    ['At >= startofday(_startTime) and At < startofday(_endTime)', DAILY, 'error WindowGap'],
    ['At between (startofday(_startTime) .. startofday(_endTime))', { interval: '1w' }, 'warning WindowGap'],
    ['At between (_startTime .. _endTime - 1s)', {}, 'warning WindowGap'],
    ['At between (_startTime .. 1h)', DAILY, 'warning WindowGap'],
    ['At between (_startTime .. 30d - 1tick)', { interval: '1mo' }, 'warning WindowGap'],
    ['At between (_startTime .. 1d - 1tick)', OSLO, 'warning WindowGap'],
    ['bin(At, 1h) == _startTime', DAILY, 'warning WindowGap'],
    ['At between (startofday(_startTime) .. endofday(_endTime))', {}, 'warning WindowRounded'],
    ['At between (_startTime .. startofday(_endTime) + 1d)', DAILY, 'warning WindowRounded'],
    ['At between (startofday(_startTime) .. _endTime)', OSLO, 'warning WindowRounded'],
    ['startofday(At) == startofday(_startTime)', {}, 'warning WindowRounded'],
    ['At between (startofday(_startTime) .. endofday(_endTime))', DAILY, undefined],
    ['At between (startofmonth(_startTime) .. _endTime)', DAILY, undefined],
    ['At between (bin(_startTime - 5m, 5m) .. _endTime)', {}, undefined],
    ['At > _startTime - 1tick and At < _endTime + 1tick', {}, undefined],
    ['At == startofday(_startTime)', DAILY, undefined],
  ])('%s in windows of %j gives %s', async (filter, spec, verdict) => {
    expect(await listVerdicts(`T | where ${filter} | count ${STAMP}`, spec)).toEqual(verdict ? [verdict] : []);
  });

  test('the message quotes the filter that narrows the window', async () => {
    const [{ message }] = await checkBody(`${WINDOWED} | where At >= _startTime + 10m`);
    expect(message).toContain('`At >= _startTime + 10m` leaves up to 10m');
  });

  test('a second read of a source may take part of the window', async () => {
    const body = `${WINDOWED} | join (T | where At between (_endTime - 5m .. _endTime)) on Host`;
    expect(await listVerdicts(body)).toEqual([]);
  });
});

describe('the time column of the result', () => {
  test.each([
    'count',
    'distinct Host',
    'project Host, Value',
    'project-away At',
    'project-away A*',
    'project-rename Seen = At | project-away Seen',
    'summarize dcount(At), countif(At > Deadline) by Host',
    'summarize Rate = count() / ((_endTime - _startTime) / 1s) by Host',
    'summarize count() by Sha1',
    'summarize count() by Host | lookup Hosts on Host',
    'summarize count() by bin(Created, 1h)',
    'summarize count() by bin(At, 1h), Host | summarize max(count_) by Host',
    'summarize count() by format_datetime(At, "yyyy-MM-dd HH")',
    `count ${STAMP} | project-keep Count`,
    `union (U | where At ${IN} | count)`,
  ])('is missing after %s', async (rest) => {
    expect(await listVerdicts(`${WINDOWED} | ${rest}`)).toEqual(['warning NoTimeColumn']);
  });

  test.each([
    'count | extend At = _endTime + 1tick',
    'count | extend At = _startTime - 1h',
    'count | extend Day = startofday(_startTime) | lookup Hosts on Host',
    'summarize max(At) by Hour = bin(At, 1h) + 1h',
    'extend At = datetime_utc_to_local(At, "Asia/Tokyo")',
  ])('is outside the window after %s, unless replaceWhere accounts for it', async (rest) => {
    const body = `${WINDOWED} | ${rest}`;
    expect(await listVerdicts(body)).toEqual(['warning TimeOutsideWindow']);
    expect(await listVerdicts(body, { replaceWhere: 'At == _startTime + 1h' })).toEqual([]);
  });

  test.each([
    `${WINDOWED} | count | extend At = _endTime`,
    `${WINDOWED} | count | extend From = _startTime, To = _startTime + 1h`,
    `${WINDOWED} | summarize max(At) by Host | project Host, max_At`,
    `${WINDOWED} | summarize arg_max(At, Value) by Host | project-rename Seen = At`,
    `${WINDOWED} | summarize (Seen, Last) = arg_max(At, Value) by Host | project Seen`,
    `${WINDOWED} | summarize percentile(At, 50) by Host | project percentile_At_50`,
    `${WINDOWED} | join (U | where At ${IN} | project Seen = At, Id) on Id | project Seen1`,
    `${WINDOWED} | project-keep A*, Host`,
    `${WINDOWED} | project-away Host*`,
    `${WINDOWED} | summarize Last = iff(count() > 1, max(At), min(At)) by Host`,
    `${WINDOWED} | count | invoke AddTime()`,
    `${WINDOWED} | count | join (U | where Seen ${IN}) on Count`,
    `${WINDOWED} | count // validate: allow NoTimeColumn`,
    'Rollup(_startTime, _endTime) | summarize sum(Total) by Hour',
  ])('passes: %s', async (body) => {
    expect(await listVerdicts(body)).toEqual([]);
  });
});

describe('a bucket is judged on the edges of windows', () => {
  const OSLO = 'datetime_utc_to_local(At, "Europe/Oslo")';
  test.each([
    // The bucket, an interval that it crosses, and one that it fits.
    ['bin(At, 2 * 45m)', '1h', '3h'],
    ['floor(At, time(02:00:00))', '1h', '4h'],
    ['bin(At + 30m, 1h)', '1h', undefined],
    ['bin_at(At, 1d, datetime(2020-01-01 06:00))', '1d', undefined],
    ['endofday(At)', '12h', '2d'],
    ['startofweek(At)', '1w', undefined],
    ['bin(At, 7d)', '1d', '1w'],
    ['startofmonth(At)', '30d', undefined],
    ['startofyear(At)', '365d', undefined],
    [`startofday(${OSLO})`, '1d', undefined],
    [`bin(${OSLO}, 1h)`, '30m', undefined],
    ['bin(datetime_utc_to_local(At, "Asia/Kolkata"), 1h)', '1h', undefined],
    ['startofday(datetime_add("hour", 9, At))', '1d', undefined],
    ['format_datetime(At, "yyyy-MM-dd")', '1h', '1d'],
    ['todatetime(substring(tostring(At), 0, 10))', '1h', '1d'],
    ['make_datetime(getyear(At), getmonth(At), dayofmonth(At))', '6h', '1d'],
    ['datetime_part("Hour", At), dayofweek(At)', '15m', '1h'],
    ['toint(hourofday(At) / 6), dayofyear(At)', '3h', '6h'],
    ['datetime_diff("day", At, datetime(2020-01-01))', '1h', '1d'],
    ['At - (At - datetime(2020-01-01)) % 2h', '1h', '2h'],
  ])('%s', async (bucket, crossed, fitted) => {
    const body = `${WINDOWED} | summarize count() by Host, ${bucket}`;
    expect(await listVerdicts(body, { interval: crossed })).toEqual([PARTIAL_ROWS]);
    if (fitted) expect(await findProblems(body, { interval: fitted })).toEqual([]);
  });

  test.each([
    `${WINDOWED} | extend Day = bin(At, 1d) | project-rename Date = Day | summarize count() by Date`,
    `${WINDOWED} | summarize n = count() by bin(At, 5m) | summarize max(n) by Day = bin(At, 1d)`,
    `${WINDOWED} | join (U | where At ${IN}) on Id | summarize count() by bin(At1, 1d)`,
    `${WINDOWED} | distinct Host, bin(At, 1d)`,
    `let day = (at: datetime, size: timespan = 1d) { bin(at, size) }; ${WINDOWED} | summarize count() by day(At)`,
    'T | where At between (_startTime - 5m .. _endTime - 5m) | summarize count() by bin(At, 1h)',
    `union (${WINDOWED}), (U | where Seen ${IN} | project At = Seen) | summarize count() by bin(At, 1d)`,
  ])('wherever it is made: %s', async (body) => {
    expect(await listVerdicts(body)).toEqual([PARTIAL_ROWS]);
  });

  test('a filter on a longer bucket reads beyond the window', async () => {
    expect(await findProblems(`T | summarize count() by bin(At, 1d) | where At ${IN}`)).toEqual(['WindowRounded At']);
  });

  test.each([
    ['startofmonth(At)', { interval: '3mo' }, true],
    ['startofyear(At)', { interval: '3mo' }, false],
    ['startofweek(At)', { interval: '1w', offset: '6d' }, true],
    [`startofday(${OSLO})`, { interval: '1d', timeZone: 'Europe/Oslo' }, true],
    [`datetime_local_to_utc(startofmonth(${OSLO}), "Europe/Oslo")`, { interval: '1mo', timeZone: 'Europe/Oslo' }, true],
    [`startofday(${OSLO})`, { interval: '1d', timeZone: 'Europe/London' }, false],
    ['startofday(At + 9h)', { interval: '1d', timeZone: 'Asia/Tokyo' }, true],
    // Right in winter only.
    ['startofday(At + 1h)', { interval: '1d', timeZone: 'Europe/Oslo' }, false],
    ['bin(At, 1d)', { interval: '1d', timeZone: 'Europe/London' }, false],
  ])('%s in calendar windows of %j fits: %s', async (bucket, spec, fits) => {
    const codes = await listVerdicts(`${WINDOWED} | summarize count() by ${bucket}`, spec);
    expect(codes).toEqual(fits ? [] : [PARTIAL_ROWS]);
  });

  test('a step of a series is a bucket', async () => {
    expect(await findProblems(`${WINDOWED} | make-series count() on At step 1d`)).toEqual(['TimeOutsideWindow step']);
  });

  test.each([
    `${WINDOWED} | summarize count() by startofmonth(At), bin(At, 1m)`,
    `${WINDOWED} | summarize count() by startofmonth(At + 1h), Shift(At)`,
    `${WINDOWED} | summarize count() by startofmonth(Created)`,
    `${WINDOWED} | extend Day = startofday(At) | summarize count() by Day, Window = _startTime`,
    `${WINDOWED} | summarize count() by bin_at(At, 1d, _startTime)`,
    `${WINDOWED} | summarize count() by dayofweek(At) ${STAMP}`,
    `${WINDOWED} | summarize count() by startofday(datetime_utc_to_local(At, Zone))`,
  ])('passes: %s', async (body) => {
    expect(await findProblems(body)).toEqual([]);
  });
});

describe('a costly body is refused', () => {
  const repeatLet = (format, length = 40) => Array.from({ length }, (_, n) => `let ${format(n)};`).join('');
  test.each([
    ['an unclosed string', `${WINDOWED} | where Text == "${'\\"'.repeat(65_000)}`, 'Kql'],
    [
      'a function that doubles with each let',
      `let f0 = (x: long) { x }; ${repeatLet((n) => `f${n + 1} = (x: long) { f${n}(x) + f${n}(x + 1) }`)} ${WINDOWED} | extend N = f40(1)`,
      'TooCostly',
    ],
    ['a deep tree without brackets', `${WINDOWED} | extend N = ${'1+'.repeat(1100)}1`, 'TooCostly'],
  ])('%s', async (_, body, code) => {
    expect(await checkBody(body)).toMatchObject([{ code, severity: 'error' }]);
  });

  test('a short body gets fewer steps than a long one', async () => {
    const lets = repeatLet((n) => `f${n + 1} = (x: long) { f${n}(x) + f${n}(x + 1) }`, 14);
    const body = `let f0 = (x: long) { x }; ${lets} ${WINDOWED} | extend N = f14(1)`;
    expect(await checkBody(body)).toMatchObject([{ code: 'TooCostly' }]);
    expect(await checkBody(`${body}, Text = "${'a'.repeat(20_000)}"`)).toEqual([]);
  });

  test("Microsoft's parser spends steps too, and works after it was stopped", () => {
    const analyse = (query) => runWithStepLimit(() => analyseQuery(query, {}).problems, 500_000);
    expect(analyse(`let a0 = ${WINDOWED}; ${repeatLet((n) => `a${n + 1} = union a${n}, a${n}`)} a40`)).toBeUndefined();
    expect(analyse(WINDOWED)).toEqual([]);
  });

  test('the limit counts steps, and an inner limit leaves the outer one as it was', () => {
    const spend = (stepCount) => () => (recordSteps(stepCount), 'done');
    expect(runWithStepLimit(spend(10), 10)).toBe('done');
    expect(runWithStepLimit(spend(11), 10)).toBeUndefined();
    expect(runWithStepLimit(() => runWithStepLimit(spend(11), 10) ?? spend(5)(), 5)).toBe('done');
  });
});
