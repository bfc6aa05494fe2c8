import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { tokenizeKql } from '../../src/kql/syntax/lexer.ts';
import { findReads } from '../../src/kql/analysis/reads.ts';
import { DAY, HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { seeded } from './property.ts';

const IN = 'between (_startTime .. _endTime)';
const CUT = `where At ${IN}`;
const findBodyReads = (body) => findReads(tokenizeKql(body), { database: 'Metrics', table: 'Own' }, HOUR);
const source = (table, more = {}) => ({ table, timeColumn: 'At', beforeMs: 0, afterMs: 0, ...more });
const [A, B] = [source('A'), source('B')];

test.each(
  Object.entries({
    between: `A | ${CUT} | summarize count() by bin(At, 1h)`,
    'a pair of comparisons': 'A | where At >= _startTime and At < _endTime + 1tick',
    'comparisons that are turned round': 'A | where _endTime >= At and _startTime <= At',
    'a comparison in each of two filters': 'A | where At <= _endTime | where Up | where At >= _startTime',
    'brackets, beside an `or` in its own': `A | where (X == 1 or X == 2) and ((At ${IN}) and Y > 0)`,
    'quoted names': `['A'] | where ["At"] ${IN}`,
    'a filter after other row-by-row operators': `A | extend Y = X * 2 | parse Text with "a" N | mv-expand L | project At, Y | ${CUT}`,
    'a filter of the column under a new name': `A | project-rename Time = At | project T = Time | where T ${IN}`,
    'a filter before the column is overwritten': `A | ${CUT} | extend At = bin(At, 1h)`,
    'a tabular let': `let rows = A | ${CUT}; rows | count`,
    'a filter of a tabular let': `let rows = materialize(A | where Up); rows | ${CUT}`,
    'a let that hides the table': `let A = A | ${CUT}; A`,
    'aliases of the window': 'let s = _startTime; let e = todatetime(_endTime); A | where At between (s .. e)',
    'a function of the window':
      'let f = (s:datetime, e:datetime) { A | where At between (s .. e) }; f(_startTime, _endTime)',
    'named arguments':
      'let f = (s:datetime, e:datetime) { A | where At between (s .. e) }; f(e = _endTime, s = _startTime)',
    'a function of the table': `let f = (T:(At:datetime)) { let cut = T | ${CUT}; cut }; f(A)`,
    'an invoked function': `let f = (T:(*)) { T | ${CUT} }; A | where Up | invoke f() | count`,
    'a function that is the predicate': `let inside = (t:datetime) { t ${IN} }; A | where inside(At)`,
    "the rule's own database by name": `database("metrics").A | ${CUT}`,
    'table()': `table("A") | ${CUT}`,
    'a range that ends in a timespan': 'A | where At between (_startTime .. 1h)',
    "equality with the window's start": 'A | where At == _startTime',
    'the tighter of two filters': `A | where At > _startTime - 1d | ${CUT}`,
    'a filter beside lists of values': `let l = dynamic(["a"]); A | ${CUT} | where X in (l) and Y in (_tier) and Z in ("a", "b")`,
    'a filter beside a let that is not used': `let unused = B; set notruncation; A | ${CUT}`,
    'a filter before a subquery of its rows': `A | ${CUT} | mv-apply L on (where L > 0 | summarize sum(L))`,
    'a filter before the rows are named': `A | ${CUT} | as Rows | join (Rows | count) on X`,
    'a scalar subquery': `let n = toscalar(A | ${CUT} | count); print n`,
  }),
)('a source is found through %s', (_, body) => {
  expect(findBodyReads(body)).toMatchObject({ sources: [A], unbounded: [], usesWindow: true, ownTable: false });
});

test.each(
  Object.entries({
    'a join': `A | ${CUT} | join kind=leftouter hint.strategy=shuffle (B | ${CUT}) on Host`,
    'a lookup of a let': `let b = B | ${CUT}; A | ${CUT} | lookup b on Host`,
    'a union of filtered legs': `union (A | ${CUT}), (B | ${CUT})`,
    'a filtered union': `union withsource=From isfuzzy=true A, B | ${CUT}`,
    'a piped union': `A | union B | ${CUT}`,
    'a list': `A | ${CUT} | where Host !in~ ((B | ${CUT} | project Host))`,
  }),
)('both legs are sources in %s', (_, body) => {
  expect(findBodyReads(body)).toMatchObject({ sources: [A, B], unbounded: [] });
});

test.each(
  Object.entries({
    'a look-back': ['A | where At between (_startTime - 1h .. _endTime)', { beforeMs: HOUR }],
    'a look-ahead': ['A | where At between (_startTime .. (5m + _endTime))', { afterMs: 5 * MINUTE }],
    'a look-back in a let': [
      'let n = 2; let back = n * 1d; A | where At between (_startTime - back .. _endTime)',
      { beforeMs: 2 * DAY },
    ],
    'a look-back from the end': ['A | where At > _endTime - 1d and At <= _endTime', { beforeMs: 23 * HOUR }],
    'datetime_add()': ['A | where At between (datetime_add("Day", -1, _startTime) .. _endTime)', { beforeMs: DAY }],
    'the wider of two legs': [
      `A | ${CUT} | join (A | where At between (_startTime - 1d .. _endTime - 1d)) on X`,
      { beforeMs: DAY },
    ],
    'another database': [`database('Logs').A | ${CUT}`, { database: 'Logs' }],
  }),
)('a source records %s', (_, [body, more]) => {
  expect(findBodyReads(body).sources).toEqual([source('A', more)]);
});

test.each(
  Object.entries({
    'there is no filter': 'A | count',
    'only one side is bounded': 'A | where At >= _startTime',
    'each side bounds another column': 'A | where Closed >= _startTime and Opened <= _endTime',
    'the filter is under `or`': `A | where Up and At ${IN} or Late`,
    'the filter is negated': `A | where not(At ${IN}) | where At !${IN}`,
    'the filter is compared with false': `A | where At ${IN} == false`,
    'the comparisons point outward': 'A | where At < _startTime | where At < _endTime',
    '`extend` makes the column': `A | extend At = todatetime(Text) | ${CUT}`,
    '`extend` overwrites the column without naming it': `A | extend bin(At, 1d) | ${CUT}`,
    '`project` makes the column': `A | project At = Local - 1h | ${CUT}`,
    '`project` copies a let': `let t = now(); A | project At = t | ${CUT}`,
    '`parse` makes the column': `A | parse Text with "at " At:datetime | ${CUT}`,
    '`summarize` comes first': `A | summarize At = max(At) by Host | ${CUT}`,
    'rows outside the window are seen first': `A | sort by At asc | extend Gap = At - prev(At) | ${CUT}`,
    'the filter is of an expression': `A | where At + 1d ${IN} and ingestion_time() ${IN}`,
    'the look-back is not a literal': 'A | where At between (_startTime - Age .. _endTime)',
    'the look-back has no end in sight': 'A | where At between (_startTime - 9999999d .. _endTime)',
    'the window is hidden': `let _startTime = datetime(2026-01-01); A | ${CUT}`,
    'the function is called with other times': `let f = (_startTime:datetime) { A | ${CUT} }; f(ago(1d))`,
    'the rows are named before the filter': `A | as All | ${CUT} | join All on X`,
  }),
)('a table is unbounded when %s', (_, body) => {
  expect(findBodyReads(body)).toMatchObject({ sources: [], unbounded: ['A'] });
});

test.each(
  Object.entries({
    'a dimension table': [`A | ${CUT} | lookup Hosts on Host`, [A], ['Hosts']],
    'a table that is a list': [`A | ${CUT} | where Host in (Hosts)`, [A], ['Hosts']],
    'a second use with no filter': [`let a = A; a | ${CUT} | join (a | count) on X`, [A], ['A']],
    'both sides of a join that is filtered afterwards': [`A | join B on X | ${CUT}`, [], ['A', 'B']],
    'a stored function': [`Rollup(_startTime, _endTime) | ${CUT}`, [], ['Rollup']],
    'an invoked stored function': [`A | ${CUT} | invoke Enrich()`, [A], ['Enrich']],
    'another cluster': [`cluster("c").database("d").A | ${CUT}`, [], ['cluster("c").database("d").A']],
    'a quoted wildcard': [`union ['Events*'] | ${CUT}`, [], ['Events*']],
    "a database's alias": [
      `alias database D = cluster("c").database("d"); database("D").A | ${CUT}`,
      [],
      ['database("D").A'],
    ],
    'a table in the list that mv-apply expands': [`A | ${CUT} | mv-apply L = toscalar(B) on (count)`, [A], ['B']],
    'a wildcard': [`union A, Events* | ${CUT}`, [A], ['Events*']],
    'a materialized view': [`materialized_view("V") | ${CUT}`, [], ['materialized_view("V")']],
    'a searched table': [`search in (A) "x" | ${CUT}`, [], ['A']],
    'nothing, for rows that are made up': [
      'range At from _startTime to _endTime step 1m | join (datatable(X:long)[1]) on X',
      [],
      [],
    ],
    'anything, if brackets do not pair up': [`A | ${CUT})`, [], ['*']],
  }),
)('unbounded names %s', (_, [body, sources, unbounded]) => {
  expect(findBodyReads(body)).toMatchObject({ sources, unbounded });
});

test.each(
  Object.entries({
    'as a leg': `A | ${CUT} | join (Own | where At between (_startTime - 1h .. _endTime)) on X`,
    'in a scalar subquery': 'let last = toscalar(Own | summarize max(N)); print N = last + 1',
    'as a list': 'A | where Id !in (Own)',
    'in a let of its own name': 'let Own = Own | take 1; Own',
    'through its database': `database("Metrics").Own | ${CUT}`,
    'through table()': 'table("Own")',
    'perhaps, through a computed name': 'table(strcat("O", _region))',
    'through a wildcard': 'union O*n',
    'through a search of everything': 'search "x"',
    'perhaps, on a cluster that may be this one': 'cluster("c").database("Metrics").Own',
    "perhaps, as a stored function's argument": 'Latest(Own)',
    'inside a subquery of rows': 'A | partition by X (join Own on X)',
  }),
)("the rule's own table is read %s", (_, body) => {
  const { ownTable, batchable, sources } = findBodyReads(body);
  expect([ownTable, batchable, sources.map(({ table }) => table).includes('Own')]).toEqual([true, false, false]);
});

test.each(
  Object.entries({
    'a column has the name of its table': `A | ${CUT} | summarize Own = count() by Host | where Own > 0 | project Own`,
    'a let has the name of its table': `let Own = A | ${CUT}; Own | count`,
    'a table in another database has that name': `database("Logs").Own | ${CUT}`,
    'a wildcard does not fit its table': `union Ow*wn | ${CUT}`,
    'it has set, alias and let statements': `set notruncation; alias database D = cluster("c").database("d"); let f = () { A }; f() | ${CUT};`,
    'a column is named like an operator': `A | ${CUT} | project render, pivot, view = 1`,
  }),
)('a body is batchable when %s', (_, body) => {
  expect(findBodyReads(body)).toMatchObject({ ownTable: false, columnsMayVary: false, batchable: true });
});

test.each(
  Object.entries({
    'makes columns from its rows': 'A | evaluate bag_unpack(Bag)',
    'has two results': 'A; B',
    'has no result': 'let a = A',
    'declares parameters': 'declare query_parameters(n:long = 1); A',
    'restricts access': 'restrict access to (A); A',
    'names its rows': 'A | as Rows',
    'defines a view': 'let v = view () { A }; v',
    'redefines the window': `let _endTime = _endTime - 1m; A | ${CUT}`,
    forks: 'A | fork (count) (take 1)',
    'has facets': 'A | facet by X',
    renders: 'A | render timechart',
  }),
)('a body is not batchable when it %s', (_, body) => {
  expect(findBodyReads(body).batchable).toBe(false);
});

const chain = (count, link) => Array.from({ length: count }, (_, i) => `let a${i + 1} = ${link(`a${i}`)};`).join('');

test.each(
  Object.entries({
    'doubles at each let': `let a0 = Own; ${chain(40, (a) => `union ${a}, ${a}`)} a40`,
    'doubles a time at each let': `let a0 = 1h; ${chain(30, (a) => `${a} + ${a}`)} Own | where At > _startTime - a30`,
    'is nested thousands deep': `${'('.repeat(60_000)}Own${')'.repeat(60_000)}`,
    'filters thousands of legs thousands of times': `union Own${',A'.repeat(20_000)}${'|where X'.repeat(10_000)}`,
  }),
)('nothing is claimed of a body that %s', (_, body) => {
  expect(findBodyReads(body)).toMatchObject({ sources: [], unbounded: ['*'], ownTable: true, batchable: false });
});

test('any run of tokens is read without an error, and gives no source unless it has the window', async () => {
  const words =
    'A Own At let f = ; | , . .. * - ( ) { } () (A) where between and > < union join on invoke in toscalar extend database "x" 1h'.split(
      ' ',
    );
  await fc.assert(
    fc.property(fc.array(fc.constantFrom(...words), { maxLength: 25, size: 'max' }), (parts) => {
      expect(findBodyReads(parts.join(' ')).sources).toEqual([]);
    }),
    { ...seeded, numRuns: 2000 },
  );
});
