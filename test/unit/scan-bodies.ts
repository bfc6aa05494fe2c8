// Generates bodies that distribute over windows, and bodies that only appear to.
import * as fc from 'fast-check';
import { seeded } from './property.ts';

export const SCHEDULES = [
  { interval: '1h' },
  { interval: '2h' },
  { interval: '90m' },
  { interval: '1d' },
  { interval: '1h', offset: '30m' },
  { interval: '1d', timeZone: 'Europe/Oslo' },
];

const IN_WINDOW = 'between (_startTime .. _endTime)';
const WINDOWED = `Events | where At ${IN_WINDOW}`;
const COLUMNS = 'project At, Seen, Host, Value';
const DECLARATIONS = {
  Step: 'let Step = 30m;',
  From: 'let From = _startTime;',
  Earlier: 'let Earlier = _startTime - 30m;',
  Rows: `let Rows = ${WINDOWED};`,
  Cached: `let Cached = materialize(${WINDOWED});`,
  ReadRows: 'let ReadRows = (A:datetime, B:datetime) { Events | where At between (A .. B) };',
  Twice: 'let Twice = (X:long) { X * 2 };',
};

/** Most choices are from `usual`, so that a typical rejected body has one fault, which no other fault hides. */
const choose = (usual: string[], rare: string[]) =>
  fc.oneof({ weight: 4, arbitrary: fc.constantFrom(...usual) }, { weight: 1, arbitrary: fc.constantFrom(...rare) });

// Each source and stage returns the columns At, Seen, Host and Value, so that any sequence of them is valid.
const SOURCES = {
  usual: [
    WINDOWED,
    'Events | where At >= _startTime and At <= _endTime',
    'Events | where At >= From | where Value > 1 | where _endTime >= At',
    'Events | where (At >= _startTime and Host != "c") and At < _endTime + 1tick',
    `Events | where (Host == "a" or Value > 3) and At ${IN_WINDOW}`,
    `Events | top 25 by Value | where At ${IN_WINDOW}`,
    `Events | extend At = At - 20m | where At ${IN_WINDOW}`,
    `union Events, (Events | extend At = Seen) | where At ${IN_WINDOW}`,
    `union (${WINDOWED}), (Events | where Seen ${IN_WINDOW} | extend At = Seen)`,
    'Rows',
    'Cached',
    'ReadRows(_startTime, _endTime)',
  ],
  rare: [
    'Events',
    `Events | where Seen ${IN_WINDOW}`,
    'Events | where At >= _startTime and At < _endTime',
    'Events | where At > _startTime and At <= _endTime',
    'Events | where At >= _startTime and At <= _endTime + 1tick',
    'Events | where At >= _startTime',
    'Events | where At >= _startTime and Seen <= _endTime',
    'Events | where At between (Earlier .. _endTime)',
    'Events | where At between (_startTime .. 1h)',
    `Events | where At !${IN_WINDOW}`,
    `Events | where At ${IN_WINDOW} or Host == "a"`,
    `Events | where Host == "a" or Value > 3 and At ${IN_WINDOW}`,
    `union (${WINDOWED}), (Events | where Seen ${IN_WINDOW})`,
    `union (${WINDOWED}), Events`,
    'ReadRows(Earlier, _endTime)',
    'ReadRows(_startTime, _startTime + 1h)',
  ],
};
const source = choose(SOURCES.usual, SOURCES.rare);

const timeKey = choose(
  ['At', 'bin(At, 15m)', 'bin(At, Step)', 'floor(At, 2 * 5m)', 'bin(At, 1h)', 'bin(bin(At, 5m), 30m)'],
  ['bin(At, 7m)', 'bin(At, 2h)', 'startofday(At)', 'bin(At - 20m, 30m)', 'bin(bin(At, 7m), 30m)', 'bin(Seen, 30m)'],
);

const keyedStage = fc
  .tuple(
    fc.constantFrom(
      'summarize Value = sum(Value), Seen = max(Seen) by At = $, Host',
      'summarize Value = count(), Seen = min(Seen), Host = min(Host) by At = $',
      'extend At = $',
      'project At = $, Seen, Host, Value',
      'extend Key = $ | distinct Key, Host | extend At = Key, Seen = Key, Value = 1 | project-away Key',
    ),
    timeKey,
  )
  .map(([template, key]) => template.replace('$', key));

const STAGES = {
  usual: [
    'where Value % 3 != 0',
    'where Host in (Hosts | where Weight > 1 | project Host)',
    'extend Value = Twice(Value)',
    'extend Value = Value + toscalar(Events | count)',
    'extend Seen = At',
    'project-rename Moved = At | project At = Moved, Seen, Host, Value',
    'project-keep At, Seen, Host, Value',
    'sort by Value',
    'distinct *',
    `where At ${IN_WINDOW}`,
    'extend Items = pack_array(1, 2) | mv-expand Items | project-away Items',
    `lookup Hosts on Host | extend Value = Weight | ${COLUMNS}`,
    `join kind=inner Hosts on Host | ${COLUMNS}`,
    `join kind=leftouter (Events | top 9 by Value) on Host | ${COLUMNS}`,
    'join kind=leftanti Hosts on Host',
    `join kind=inner (Rows) on At | extend Value = Value1 | ${COLUMNS}`,
    `summarize Value = max(Value), Seen = max(Seen) by At, Host | join (Rows) on Host, At | ${COLUMNS}`,
    'union (Rows)',
  ],
  rare: [
    'top 3 by Value',
    'take 3',
    'summarize Value = sum(Value), At = max(At), Seen = max(Seen) by Host',
    'summarize arg_max(Value, *) by Host',
    'summarize Value = count(), At = min(At), Seen = max(Seen), Host = max(Host)',
    'distinct Host | extend At = datetime(2026-01-01), Seen = datetime(2026-01-01), Value = 1',
    'extend At = Seen',
    'extend At = At - 20m',
    'extend At = bin(At, 1d)',
    'extend Moved = At | extend At = Seen, Seen = Moved | project-away Moved',
    'project At = Seen, Seen = At, Host, Value',
    'project-rename Moved = At | project-rename At = Seen | project-rename Seen = Moved',
    'extend At = _startTime',
    'extend Seen = _endTime',
    'extend Value = tolong(At - From)',
    'extend Value = toscalar(Rows | count)',
    'extend Step = 1d | summarize Value = count(), Seen = max(Seen) by At = bin(At, Step), Host',
    'where At < _startTime + 20m',
    `where Seen ${IN_WINDOW}`,
    'where Host in (Rows | top 1 by Value | project Host)',
    'sort by Value | extend Value = row_number()',
    'sort by Value | extend Value = Value - prev(Value)',
    `join Hosts on Host | ${COLUMNS}`,
    `join kind=rightouter Hosts on Host | ${COLUMNS}`,
    `join kind=inner (Rows) on Host | ${COLUMNS}`,
    `join kind=fullouter (Rows | where Host == "a") on At, Value | ${COLUMNS}`,
    `join kind=inner (Rows | extend At = Seen) on At | ${COLUMNS}`,
    'union Events',
  ],
};
const plainStage = choose(STAGES.usual, STAGES.rare);

// A final aggregation exposes an earlier stage that moved At out of its window.
const lastStage = fc.oneof(
  fc.constant([]),
  timeKey.map((key) => [`summarize Total = sum(Value), Count = count() by Bin = ${key}`]),
);

function buildBody(parts: string[]): string {
  const query = parts.join('\n| ');
  const used = Object.entries(DECLARATIONS).filter(([name]) => new RegExp(`\\b${name}\\b`).test(query));
  return [...used.map(([, declaration]) => declaration), query].join('\n');
}

const body = fc
  .tuple(source, fc.array(fc.oneof(plainStage, plainStage, keyedStage), { maxLength: 3 }), lastStage)
  .map(([first, stages, last]) => buildBody([first, ...stages, ...last]));

/** Each rare source and stage by itself, so that no seed omits one, and then `randomCount` combinations. */
export async function generateSpecs(randomCount: number) {
  const isolated = [...SOURCES.rare, ...STAGES.rare.map((stage) => `${WINDOWED} | ${stage}`)];
  const spec = fc.tuple(body, fc.constantFrom(...SCHEDULES)).map(([text, schedule]) => ({ body: text, schedule }));
  return [
    ...isolated.map((text) => ({ body: buildBody([text]), schedule: SCHEDULES[0] })),
    ...(await fc.sample(spec, { ...seeded, numRuns: randomCount, unbiased: true })),
  ];
}
