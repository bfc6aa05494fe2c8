import { Client } from 'azure-kusto-data';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { MILDEST_PROFILE } from './kusto/behaviors.ts';
import { startKusto } from './kusto/index.ts';

let kusto;
let client;

beforeAll(async () => {
  // These tests read rows at once, and expect exact times and error bodies.
  kusto = await startKusto({ ...MILDEST_PROFILE, databases: ['Metrics', 'Other'] });
  client = new Client(kusto.url);
  await kusto.database().run('.create table T (At:datetime, Host:string, Value:real, N:long, Labels:dynamic)');
  await kusto.database().insert('T', [
    { At: '2026-01-01T00:00:00Z', Host: 'a', Value: 1, N: 1, Labels: { zone: 'x', cores: 2 } },
    { At: '2026-01-01T00:59:59.9999999Z', Host: 'a', Value: 3, N: 2, Labels: { zone: 'y', cores: 4 } },
    { At: new Date('2026-01-01T01:00:00Z'), Host: 'b', Value: 8, N: 3 },
    { At: '2026-01-01T01:30:00Z', Host: 'b' },
  ]);
  await kusto
    .database('Other')
    .run(`.set-or-append ['Host list'] <| datatable(Host:string, Team:string)['a', 'red', 'c', 'blue']`);
}, 60_000);

afterAll(async () => {
  client?.close();
  await kusto?.stop();
});

const getPrimaryResult = async (query) => (await client.executeQuery('Metrics', query)).primaryResults[0];
const queryRows = async (query) => [...(await getPrimaryResult(query)).rows()].map((row) => row.raw);
const hosts = `let Hosts = database('Other').['Host list'];`;

test.each([
  ['T | where At between (datetime(2026-01-01) .. datetime(2026-01-01T00:59:59.9999999Z)) | project N', [[1], [2]]],
  ['T | where At between (datetime(2026-01-01) .. datetime(2026-01-01T00:59:59.9999998Z)) | project N', [[1]]],
  ['T | where At !between (datetime(2026-01-01) .. 1h) | project At', [['2026-01-01T01:30:00Z']]],
  [
    'T | summarize max(At) by bin(At, 1h) | top 1 by At asc',
    [['2026-01-01T00:00:00Z', '2026-01-01T00:59:59.9999999Z']],
  ],
  [
    'T | summarize count(), sum(N), avg(Value), min(Value), countif(N > 1), dcount(Host) by Host | sort by Host',
    [
      ['b', 2, 3, 8, 8, 1, 1],
      ['a', 2, 3, 2, 1, 1, 1],
    ],
  ],
  [
    'T | summarize round(sum(Value) / count(), 1), sumif(N, Host == "a"), percentiles(Value, 50, 95), stdev(N)',
    [[3, 3, 3, 8, 1]],
  ],
  ['T | where false | summarize count(), sum(N), max(N), avg(Value), make_list(N)', [[0, 0, null, 'NaN', []]]],
  [
    'T | project Host, At, N | summarize arg_max(At, *) by Host | sort by Host asc | project Host, N',
    [
      ['a', 2],
      ['b', null],
    ],
  ],
  ['T | where Host == "a" | summarize make_set(Host), make_list(N), take_any(Host)', [[['a'], [1, 2], 'a']]],
  ['T | where N != 1 | count', [[3]]],
  ['T | sort by N asc | take 2 | project N', [[null], [1]]],
  ['T | distinct Host | count', [[2]]],
  [
    'T | where Labels.zone == "y" and Labels["cores"] > 2 | project tostring(Labels.zone), tolong(Labels.cores), Labels.none',
    [['y', 4, null]],
  ],
  [
    'T | take 1 | extend N = N + 1, n = "lower", Value * 2 | project-away At, Labels | project-rename H = Host | project-reorder n',
    [['lower', 'a', 1, 2, 2]],
  ],
  [
    'let n = 2; // two\r\nlet n2 = n * n; let Big = materialize(T | where Value > n2); print toscalar(Big | count);',
    [[1]],
  ],
  ['let wanted = dynamic(["a", "z"]); T | where Host in (wanted) and Host in~ ("A") and N !in (2) | project N', [[1]]],
  [`${hosts} T | where Host in (Hosts) | count`, [[2]]],
  [`${hosts} T | join Hosts on Host | count`, [[1]]],
  [
    `${hosts} T | join kind=leftouter hint.strategy=shuffle (Hosts) on $left.Host == $right.Host | summarize count() by Team | sort by Team`,
    [
      ['red', 2],
      ['', 2],
    ],
  ],
  [`${hosts} Hosts | join kind=leftanti T on Host`, [['c', 'blue']]],
  [`${hosts} T | where N == 1 | project Host | lookup Hosts on Host`, [['a', 'red']]],
  [
    'union (print a = 1, b = "x"), (print b = "y", c = 2.5)',
    [
      [1, 'x', null],
      [null, 'y', 2.5],
    ],
  ],
  [
    'range t from datetime(2026-01-01) to datetime(2026-01-01 00:01) step 1m',
    [['2026-01-01T00:00:00Z'], ['2026-01-01T00:01:00Z']],
  ],
  [
    'print bin(datetime(2026-01-01), 7d), startofday(datetime(2026-01-01T23:59:59.9999999Z)), datetime(2026-01-01) - 1tick',
    [['2025-12-29T00:00:00Z', '2026-01-01T00:00:00Z', '2025-12-31T23:59:59.9999999Z']],
  ],
  [
    'print 7 / 2, 7 / 2.0, -7 % 3, 1 / 0, 1h / 30m, 1.5 * 1d, bin(-1, 5), tolong(2.9), ago(1h) < now()',
    [[3, 3.5, 2, null, 2, '1.12:00:00', -5, 2, true]],
  ],
  [
    'print "Web-01" has "web", "website" has "web", "Web" contains_cs "w", "Web" !startswith "w", "a1" matches regex @"\\d"',
    [[true, false, false, false, true]],
  ],
  [
    'print strcat("it\'s", 1), iff(isempty(""), "y", "n"), case(false, 1, true, 2, 3), coalesce(long(null), 4), bag_pack("k", 1)',
    [["it's1", 'y', 2, 4, { k: 1 }]],
  ],
  [`let ['_odd-key']="\\"\\\\\\n\\u00e9'; --"; print ['_odd-key']`, [[`"\\\né'; --`]]],
  [
    'print a = real(null), b = datetime(null), c = timespan(null), d = dynamic(null), e = bool(null), f = guid(null), g = int(null)',
    [Array(7).fill(null)],
  ],
  [
    'T | summarize avg(Value) by bin(At, 1h)\n| getschema',
    [
      ['At', 0, 'System.DateTime', 'datetime'],
      ['avg_Value', 1, 'System.Double', 'real'],
    ],
  ],
  [
    `set notruncation; let k = 10; let W = (s: datetime, e: datetime) { let plus = (n: long, by_: long = 1) { n * k + by_ };
      let Rows = (T | where At between (s .. e)); Rows | summarize n = plus(sum(N)) | extend s };
    union W(datetime(2026-01-01T00:00:00Z), datetime(2026-01-01T00:59:59.9999999Z)), W(datetime(2026-01-01T01:00:00Z), now())
    | sort by s asc`,
    [
      [31, '2026-01-01T00:00:00Z'],
      [31, '2026-01-01T01:00:00Z'],
    ],
  ],
  [
    'print datetime(2026-01-01T00:00:00Z), "datetime(2026-01-01T00:00:00Z)"',
    [['2026-01-01T00:00:00Z', 'datetime(2026-01-01T00:00:00Z)']],
  ],
  [
    'print datetime(2027-02-02T00:00:00Z), "datetime(2026-01-01T00:00:00Z)"',
    [['2027-02-02T00:00:00Z', 'datetime(2026-01-01T00:00:00Z)']],
  ],
  ['union isfuzzy=true (Nope | take 1), (T | where N == 1 | project N)', [[1]]],
  [
    '(T) | extend x = 1 | where ingestion_time() between (ago(1h) .. now()) | summarize count(), take_any(extent_tags())',
    [[4, []]],
  ],
  ['T | summarize arg_max(N * 2, Host) | project Host', [['b']]],
  [
    'T | where N == 1 | project At, Span = 1.5d, Labels | project pack_all()',
    [[{ At: '2026-01-01T00:00:00.0000000Z', Span: '1.12:00:00', Labels: { zone: 'x', cores: 2 } }]],
  ],
  ['T | summarize dcount(hash(Host)), max(hash(Host, 10)) < 10, min(hash(Host, 10)) >= 0', [[2, true, true]]],
  ['range n from 1 to 4 step 1 | summarize sum(4611686018427387904 + n)', [[10]]],
  [
    'let t = datetime(2026-01-01T05:00:00Z); print startofweek(t), startofmonth(t, -1), startofyear(t), dayofweek(t)',
    [['2025-12-28T00:00:00Z', '2025-12-01T00:00:00Z', '2026-01-01T00:00:00Z', '4.00:00:00']],
  ],
  [
    `let t = datetime(2026-05-31T23:59:59.9999999Z);
    print datetime_add("month", 1, t), datetime_utc_to_local(t, "Europe/Berlin"), datetime_local_to_utc(t, "America/New_York"), todatetime(tolong(t))`,
    [
      [
        '2026-06-30T23:59:59.9999999Z',
        '2026-06-01T01:59:59.9999999Z',
        '2026-06-01T03:59:59.9999999Z',
        '2026-05-31T23:59:59.9999999Z',
      ],
    ],
  ],
  [
    'print totimespan("-1.02:03:04.5"), totimespan("soon"), tostring(-1500ms)',
    [['-1.02:03:04.5000000', null, '-00:00:01.5000000']],
  ],
  [
    `let bag = parse_json('{"b":1,"a":[1,2.5]}');
    print dynamic_to_json(bag), bag_keys(bag), bag_keys(bag.a), array_sum(bag.a), array_sum(bag), array_length(bag), gettype(bag), isfinite(real(nan))`,
    [['{"a":[1,2.5],"b":1}', ['b', 'a'], null, 3.5, null, null, 'dictionary', false]],
  ],
])('%s', async (query, expected) => {
  expect(await queryRows(query)).toEqual(expected);
});

test.each([
  ['Nope | getschema', /^Semantic error: .*'Nope'/],
  ['T | where Nope > 1 | getschema', /^Semantic error: .*'Nope'.*1:11/],
  ['T | where | getschema', /^Syntax error/],
  ['T;\n.drop table T', /^Syntax error/],
  ['.drop table T', /^Syntax error/],
  ['let a = 1;', /No tabular expression/],
  ['T | mv-expand Labels limit 1', /not supported by the sandbox: mv-expand with a limit/],
  ['T | extend h = hash_sha1(Host)', /not supported by the sandbox: hash_sha1\(Host\)/],
  ['let f = (U: (N: long)) { U }; f(T)', /not supported by the sandbox: a tabular parameter/],
  ['union isfuzzy=true Nope', /at least one operand/],
  ['print datetime(2026-01-01T00:00:00Z), Nope', /1:39/],
  ['union withsource=Origin T', /not supported by the sandbox/],
  ['cluster("elsewhere").database("D").T', /not supported by the sandbox/],
  ['print datetime(0001-01-01)', /not supported by the sandbox/],
])('refuses %s', async (query, message) => {
  const { response } = await getPrimaryResult(query).catch((error) => error);
  expect(response.status).toBe(400);
  expect(response.data.error).toMatchObject({ '@message': expect.stringMatching(message), '@permanent': true });
});
