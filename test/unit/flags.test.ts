import { expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { parseFlags, UsageError } from '../../src/operator/process/flags.ts';

const URL = 'https://example.kusto.windows.net';
const parse = (line: string) => parseFlags([`--kusto-endpoints=Metrics=${URL}`, ...line.split(' ').filter(Boolean)]);

test.each(
  Object.entries<[string, object]>({
    'the defaults elect a leader over every namespace': [
      '',
      {
        settings: { settleMs: 2 * MINUTE, maxRunMs: HOUR, maxConcurrency: 512 },
        scopes: [{}],
        lease: { name: 'summaryrule-operator' },
      },
    ],
    'endpoints repeat or take commas, and one cluster has one spelling': [
      `--kusto-endpoints Logs=${URL}/,METRICS=${URL}`,
      {
        settings: {
          databases: new Map([
            ['metrics', { name: 'METRICS', url: URL }],
            ['logs', { name: 'Logs', url: URL }],
          ]),
        },
      },
    ],
    'trusted hosts repeat or take commas, and are spelled as in a URL': [
      '--kusto-trusted-hosts Kusto.Corp.test,192.0.2.1 --kusto-trusted-hosts 2001:db8:0::1',
      { trustedHosts: ['kusto.corp.test', '192.0.2.1', '[2001:db8::1]'] },
    ],
    "a label's value may hold a comma or an equals sign": [
      '--cluster-labels zones=1,2,tier=gold --cluster-labels query=a=b',
      { settings: { labels: { zones: '1,2', tier: 'gold', query: 'a=b' } } },
    ],
    "a disabled table's name may hold a dot": [
      '--disabled-tables metrics.Cpu.Hourly',
      { disabledTables: [{ database: 'Metrics', table: 'Cpu.Hourly' }] },
    ],
    'durations take days': [
      '--max-run-time 1d --exit-when-idle 1m30s',
      { settings: { maxRunMs: 24 * HOUR }, exitWhenIdleMs: 90_000 },
    ],
    'late rows are looked for every five minutes': ['', { settings: { lateRowsIntervalMs: 5 * MINUTE } }],
    'or as often as asked': ['--late-rows-interval 30s', { settings: { lateRowsIntervalMs: 30_000 } }],
    'a probe port with no host means every interface': [
      '--health-probe-port :9000',
      { health: { host: undefined, port: 9000 } },
    ],
    'a probe host may be IPv6': ['--health-probe-port [::1]:9000', { health: { host: '::1', port: 9000 } }],
    'the election can be turned off': ['--leader-elect=false', { lease: undefined }],
    'each namespace is watched once, with the selector': [
      '--namespaces b,a,b --selector team=x',
      {
        scopes: [
          { namespace: 'a', selector: 'team=x' },
          { namespace: 'b', selector: 'team=x' },
        ],
      },
    ],
  }),
)('%s', (_, [line, expected]) => {
  expect(parse(line)).toMatchObject(expected);
});

test('each shard has its own lease, however its namespaces are ordered', () => {
  const leaseOf = (line: string) => parse(line).lease?.name;
  expect(leaseOf('--namespaces a,b')).toBe(leaseOf('--namespaces b --namespaces a'));
  expect(new Set(['', '--namespaces a', '--namespaces a,b', '--selector team=x'].map(leaseOf)).size).toBe(4);
});

test.each(
  Object.entries({
    '--setle-time 1m': "unknown option '--setle-time'",
    '--settle-time 60': '--settle-time',
    '--settle-time 500ms': 'at least 1s',
    '--late-rows-interval 0s': 'at least 1s',
    '--max-concurrency 0': '--max-concurrency',
    '--health-probe-port :70000': '--health-probe-port',
    '--leader-elect=maybe': '--leader-elect',
    '--kusto-endpoints Logs': 'database=url',
    '--kusto-endpoints metrics=https://other.kusto.windows.net': 'two URLs',
    '--kusto-trusted-hosts https://kusto.corp.test': 'no scheme',
    '--kusto-trusted-hosts 192.0.2.1:443': 'no scheme',
    '--kusto-trusted-hosts *.corp.test': 'no scheme',
    '--cluster-labels region': 'name=value',
    '--cluster-labels startTime=now': '_startTime',
    '--cluster-labels region=a,_region=b': 'two values',
    '--namespaces Shop': 'not a namespace name',
    '--disabled-tables Logs.Hourly': '--disabled-tables',
    '--namespace-databases shop=Logs': 'not in --kusto-endpoints',
    stray: 'too many arguments',
  }),
)('%s is refused in one line', (line, message) => {
  expect(() => parse(line)).toThrow(UsageError);
  expect(() => parse(line)).toThrow(message);
  expect(() => parse(line)).toThrow(/^.+$/);
});

test('an endpoint is required', () => {
  expect(() => parseFlags([])).toThrow('--kusto-endpoints');
});
