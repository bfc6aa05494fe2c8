import { describe, expect, test } from 'vitest';
import { checkRule } from '../../../src/cli/commands/validate/rule.ts';
import { findDiagnostics } from '../../../src/kql/analysis/diagnostics.ts';
import { createManifest, excludeUndated, WINDOWED } from '../manifests.ts';

const LABELS = { region: 'westeurope', tier: 'gold' };
const findProblems = async (body) => excludeUndated((await checkRule(createManifest('r', { body }), LABELS)).problems);

describe('a mistake is found, at the text that makes it', () => {
  test.each([
    ['T | where At between (_startTime .. _endtime)', 'MisspeltVariable', '_endtime'],
    ['T | where At between (_start_time .. _endTime)', 'MisspeltVariable', '_start_time'],
    [`${WINDOWED} | where Region == _regoin`, 'MisspeltVariable', '_regoin'],
    [`${WINDOWED} | where Zone == _zone`, 'UnknownVariable', '_zone'],
    [`${WINDOWED} | where Place == "_region"`, 'QuotedVariable', '"_region"', 'wrong rows'],
    [`${WINDOWED} | where Plan in~ ('free', '_tier')`, 'QuotedVariable', "'_tier'", 'wrong rows'],
    [`${WINDOWED} | extend Place = "_cluster.region"`, 'QuotedVariable', '"_cluster', 'wrong rows'],
    [`${WINDOWED} | where Zone == "_zone"`, 'QuotedVariable', '"_zone"'],
    ['T | summarize count() // by _startTime', 'WindowUnused', 'T', 'wrong rows'],
    ['T | where At >= _startTime', 'WindowHasNoEnd', '_startTime', 'wrong rows'],
    ['T | where _startTime <= At', 'WindowHasNoEnd', '_startTime', 'wrong rows'],
    [`let _endTime = datetime(2026-01-01); ${WINDOWED}`, 'WindowRedefined', '_endTime =', 'wrong rows'],
    ['T | where At >= _startTime and At < _endTime', 'EndExcluded', '< _endTime'],
    ['T | where At > _startTime and At <= _endTime', 'StartExcluded', '> _startTime', 'wrong rows'],
    ['T | where _startTime <= At and _endTime > At', 'EndExcluded', '> At'],
    [
      'T | where todatetime(At) > _startTime and _endTime >= todatetime(At)',
      'StartExcluded',
      '> _startTime',
      'wrong rows',
    ],
    [
      'T | where _startTime <= At and At <= _endTime | summarize count() by bin(At, 7m)',
      'BinSplit',
      'bin(',
      'wrong rows',
    ],
    ['T | where _startTime < At and At <= _endTime', 'StartExcluded', '< At', 'wrong rows'],
    [
      'T | filter _startTime <= At and At <= _endTime | summarize count() by bin(At, 7m)',
      'BinSplit',
      'bin(',
      'wrong rows',
    ],
    [`${WINDOWED} | where At > ago(1h)`, 'ReadsClock', 'ago(', 'wrong rows'],
    [`${WINDOWED} | extend Age = now() - At`, 'ReadsClock', 'now('],
    [`${WINDOWED} | summarize count() by bin(At, 7m)`, 'BinSplit', 'bin(', 'wrong rows'],
    [`let step = 2h; ${WINDOWED} | summarize count() by Host, Hour = bin(At, step)`, 'BinSplit', 'bin(', 'wrong rows'],
    [`${WINDOWED} | summarize count() by startofday(At)`, 'BinSplit', 'startofday', 'wrong rows'],
    [`let rows = ${WINDOWED};`, 'NoResult', 'let'],
    ['T | where At between (datetime(_startTime) .. _endTime)', 'VariableInLiteral', 'datetime'],
    [`${WINDOWED} | sumarize count()`, 'Kql', 'sumarize'],
    [`${WINDOWED}; | take 1`, 'Kql', '| take'],
    [`${WINDOWED} | where Level = "error"`, 'Kql', 'Level'],
    [`${WINDOWED} | join kind=inne U on Host`, 'Kql', 'inne'],
    [`${WINDOWED} | join hint.strategy=shufle U on Host`, 'Kql', 'shufle'],
    [`${WINDOWED} | summarize count(), Day = startofday(Seen) by Host`, 'Kql', 'Seen'],
    [`${WINDOWED} | where avg(Value) > 1`, 'Kql', 'avg'],
    [`${WINDOWED} | extend N = strlen(Host, 1)`, 'Kql', 'strlen'],
    [`${WINDOWED} | project Host, Host`, 'Kql', 'Host'],
  ])('%s', async (body, code, text, wrongRows?) => {
    const problems = await findProblems(body);
    expect(problems).toMatchObject([{ code, severity: 'error' }]);
    expect(body.slice(problems[0].offset, problems[0].offset + text.length)).toBe(text);
    const reported = findDiagnostics({ body, grid: 3_600_000, labels: LABELS, criteria: {} }).filter(
      ({ givesWrongRows }) => givesWrongRows,
    );
    expect(reported.map((mistake) => mistake.code)).toEqual(wrongRows ? [code] : []);
  });
});

describe('valid KQL over unseen tables passes', () => {
  test.each([
    `${WINDOWED} | where Region == _region and Tier in (_tier) | summarize count() by bin(At, 5m)`,
    'T | where At >= _startTime and At <= _endTime | summarize count() by bin(At, 0.5h)',
    'T | where At >= _startTime and At < _endTime + 1tick',
    'Sessions | where _startTime < todatetime(Closed) and _endTime >= todatetime(Opened)',
    'Sessions | where todatetime(Closed) > _startTime and todatetime(Opened) <= _endTime',
    'Sessions | where _startTime < Span.Closed and _endTime >= Span.Opened',
    'Calls(_startTime, _endTime) | graph-match (a)-[hops*1..3]->(b) project Caller = a.Name',
    'T | where At between (_startTime .. 1h - 1tick)',
    'T | where At - _startTime < 1h and At - _startTime >= 0s',
    'Rollup(_startTime, _endTime) | invoke Enrich() | where IsWanted(Host, 2) | summarize Total = sum(Scale(Value)) by Host',
    `cluster("other").database("Logs").T | union withsource=Source Events*, materialized_view("Latest") | where At between (_startTime .. _endTime)`,
    `${WINDOWED} // now(), "_region" and < _endTime in a comment`,
    `${WINDOWED} | where Text has "ago(1h)" and Name endswith "_region" and Name != "_total" | extend Key = strcat(Name, "_tier")`,
    `${WINDOWED} | summarize Bytes = sum(_BilledSize) by _ResourceId | extend Id = _ResourceId`,
    'T | where _time between (_startTime .. _endTime) | extend At = _time, Raw = Fields._raw | summarize sum(_size) by _host, bin(_time, 1m)',
    `let _limit = 5; let f = (_n: long) { _n * 2 }; ${WINDOWED} | extend _twice = f(Value) | where _twice > _limit | extend Zone = ['_zone']`,
    `${WINDOWED} | parse Text with "a=" _a " b=" _b:long | extend A = _a | mv-apply _item = Items on (summarize Top = max(_item))`,
    `${WINDOWED} | summarize count() by bin(Duration, 7s), bin(Size, 1000), bin(At, 1h)`,
    `${WINDOWED} | summarize count() by bin(At, 1h), Day = bin(At, 1d)`,
    `${WINDOWED} | extend Day = bin(At, 1d) | summarize count() by Host, Start = _startTime`,
    `${WINDOWED} | join kind=leftouter hint.strategy=shuffle (T | where At between (_startTime - 7d .. _endTime) | summarize Usual = avg(Value) by Host, bin(At, 1d)) on Host`,
    'Sessions | where Opened <= _endTime and Closed > _startTime | count',
    `let _startTime = _startTime - 5m; ${WINDOWED} | summarize Mean = avg(Value) | extend At = _endTime`,
    `${WINDOWED} | summarize hint.strategy=partitioned count() by Host | join hint.strategy=later Hosts on Host`,
    `let scale = 2; ${WINDOWED} | summarize At = _startTime, Region = _region, Twice = scale * count(), Newer = not_yet_known(Value)`,
    `set notruncation; let rows = materialize(${WINDOWED}); rows | where Healthy | summarize arg_max(At, *) by Host | project-away At;`,
    `${WINDOWED} | make-series Load = avg(Value) default = 0 on At from _startTime to _endTime step 1m by Host | extend (Flags, Score, Base) = series_decompose_anomalies(Load) | mv-expand At to typeof(datetime), Load`,
    `${WINDOWED} | summarize percentiles(Value, 50, 99), countif(Ok), dcount(User), take_any(Zone), make_set(Pod, 10), Ratio = 1.0 * sum(A) / sum(B) by tostring(Labels["pod"]), tostring(Labels.node)`,
    `${WINDOWED} | evaluate bag_unpack(Labels) | where Flags.enabled and not(Deleted) | where parse_json(Text).ok | top-nested 3 of Host by sum(Value)`,
    `${WINDOWED} | order by At asc | extend Delta = Value - prev(Value), Row = row_number() | partition hint.strategy=native by Host (top 1 by At) | lookup Hosts on Host`,
    `${WINDOWED} | summarize Total = Weigh(sum(Value), count()), Merged = hll_merge(Sketch), Digest = tdigest(Value) by Host | where iff(Total > 1, Wanted, false)`,
    `${WINDOWED} | scan with_match_id=Id declare (Run: long = 0) with (step s: true => Run = s.Run + 1;) | distinct Host, Run`,
    'range At from _startTime to _endTime step 1m | extend [\'my column\'] = dynamic({"a": [1]}), Note = ```now()```',
  ])('%s', async (body) => {
    expect(await findProblems(body)).toEqual([]);
  });
});

test.each([
  [`${WINDOWED} | extend WrittenAt = now()`, 'ReadsClock'],
  ['Sessions | where Opened < _endTime and Closed >= _startTime', 'EndExcluded'],
  [`${WINDOWED} | extend Key = strcat(_zone, Host)`, 'UnknownVariable'],
])('what may be meant is only a warning: %s', async (body, code) => {
  expect(await findProblems(body)).toMatchObject([{ code, severity: 'warning' }]);
});

test('without labels, any variable may be one, and a usual label in quotes is still found', async () => {
  const body = `${WINDOWED} | where Zone == _zone and Place == "_region"`;
  expect((await checkRule(createManifest('r', { body }), undefined)).problems).toMatchObject([
    { code: 'QuotedVariable' },
  ]);
});

test('brackets past the limit are refused before the parser sees them', async () => {
  expect(await findProblems(`${WINDOWED} | where ${'('.repeat(5000)}Ok${')'.repeat(5000)}`)).toMatchObject([
    { message: expect.stringContaining('nest deeper') },
  ]);
});
