import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { type ColumnHistory, isUpdateConflict, matchColumns } from '../../src/kql/analysis/columns.ts';
import { generateItems } from './fixtures.ts';
import { seeded } from './property.ts';

const columns = (text: string) =>
  text.split(' ').map((column) => ({ name: column.split(':')[0], type: column.split(':')[1] ?? 'real' }));

function matchColumnLists(result: string, table: string, history?: ColumnHistory) {
  const match = matchColumns(columns(result), columns(table), history);
  if (match.conflict !== undefined) throw new Error(match.conflict);
  return {
    ...match,
    fills: match.projection.map(({ name, optional }) => (optional ? 'null' : name)).join(' '),
    adds: match.add.map(({ name }) => name).join(' '),
  };
}

test.each(
  Object.entries({
    'the same columns go straight in': { result: 'Min Max', fills: 'Min Max', adds: '' },
    'two columns of one type that swap places keep their names': { result: 'Max Min', fills: 'Min Max', adds: '' },
    'a column inserted between two others is added at the end': {
      result: 'Min Avg Max',
      fills: 'Min Max Avg',
      adds: 'Avg',
    },
    'a dropped column is filled with nulls': { result: 'Max', fills: 'null Max', adds: '' },
    "a new name in an old column's place is a new column": {
      result: 'Least Max',
      fills: 'null Max Least',
      adds: 'Least',
    },
  }),
)('%s', (_, { result, ...expected }) => {
  expect(matchColumnLists(result, 'Min Max')).toMatchObject(expected);
});

describe('in a table that adx-mon wrote', () => {
  const takenOver = (result: string) => matchColumnLists(result, 'Min Max', { byPosition: true });

  test('other names go by position once, and are recorded', () => {
    const { projection, history } = takenOver('Least Max');
    expect(projection).toEqual([
      { name: 'Least', type: 'real', column: 'Min' },
      { name: 'Max', type: 'real', column: 'Max' },
    ]);
    expect(history).toEqual({ renamed: [{ from: 'Least', to: 'Min' }] });
    expect(matchColumnLists('Least Most', 'Min Max', history)).toMatchObject({
      fills: 'Least null Most',
      adds: 'Most',
    });
  });

  test('a name of another type is a new column', () => {
    expect(takenOver('Host:string Max')).toMatchObject({ fills: 'null Max Host', adds: 'Host' });
  });

  test('a recorded column keeps its destination when it moves, and when it goes and comes back', () => {
    const { history } = takenOver('Least Max');
    expect(matchColumnLists('Max Least', 'Min Max', history)).toMatchObject({ fills: 'Least Max', adds: '' });
    const without = matchColumnLists('Max', 'Min Max', history);
    expect(matchColumnLists('Max Least', 'Min Max', without.history)).toMatchObject({ fills: 'Least Max', adds: '' });
  });

  test("the record ends when the body takes the table's name", () => {
    expect(matchColumnLists('Min Max', 'Min Max', takenOver('Least Max').history).history).toEqual({});
  });

  test('no record is lost, however many there are', () => {
    const [result, table] = ['New', 'Old'].map((prefix) => generateItems(300, (index) => prefix + index).join(' '));
    const { history } = matchColumnLists(result, table, { byPosition: true });
    expect(matchColumnLists(result, table, history)).toMatchObject({ fills: result, adds: '' });
  });

  test('columns made from data never go by position, and any may be missing from a window', () => {
    expect(matchColumns(columns('Min South'), columns('Min North'), { byPosition: true }, true)).toMatchObject({
      add: columns('South'),
      projection: columns('Min North South').map((column) => ({ ...column, optional: true })),
    });
  });
});

test.each([
  ['There is another operation currently working on the same extents.', true],
  ['The database metadata was changed during the attempt.', true],
  ['Failed to update metadata.', true],
  ['Query schema does not match table schema.', false],
])('"%s" is a conflict between updates: %s', (reason, expected) => {
  expect(isUpdateConflict(reason)).toBe(expected);
});

test('a changed type is a conflict that shows both schemas', () => {
  expect(matchColumns(columns('Min Max:long'), columns('Min Max')).conflict).toMatch(
    /Column Max .*\(Min:real, Max:long\).*\(Min:real, Max:real\)/,
  );
});

test('every result column lands once, under its own name if the table has it, and a second match agrees', async () => {
  const schema = fc
    .shuffledSubarray(['A', 'B', 'C', 'D', 'E:string', 'F:string'], { minLength: 1 })
    .map((names) => names.join(' '));
  await fc.assert(
    fc.property(schema, schema, fc.boolean(), (result, table, byPosition) => {
      const { fills, add, history } = matchColumnLists(result, table, { byPosition });
      const names = columns(result).map(({ name }) => name);
      expect(
        fills
          .split(' ')
          .filter((name) => name !== 'null')
          .sort(),
      ).toEqual(names.toSorted());
      expect(columns(table).filter(({ name }, i) => names.includes(name) && fills.split(' ')[i] !== name)).toEqual([]);
      const extended = [table, ...add.map(({ name, type }) => `${name}:${type}`)].join(' ');
      expect(matchColumnLists(result, extended, history)).toMatchObject({ fills, adds: '' });
    }),
    seeded,
  );
});
