import { expect, test } from 'vitest';
import { evaluateCriteria } from '../../src/model/criteria/criteria.ts';
import { buildRule } from './fixtures.ts';

const evaluate = (spec: object) => evaluateCriteria(buildRule(spec, { labels: { region: 'EastUS', Tier: 'gold' } }));

test.each(
  Object.entries({
    'it has no criteria': {},
    'one of its values matches': { criteria: { region: ['westus', 'EastUS'] } },
    'only one of its labels matches': { criteria: { cloud: ['public'], Tier: ['gold'] } },
    'a name and value match in another case': { criteria: { REGION: ['eastus'] } },
    'its expression holds for names and values in lower case': {
      criteriaExpression: "region == 'eastus' && tier != 'free'",
    },
    'a macro in its expression binds a name': {
      criteriaExpression: "['east', 'west'].exists(side, region.startsWith(side))",
    },
    'its expression is blank': { criteriaExpression: ' \n' },
  }),
)('a rule runs when %s', (_, spec) => {
  expect(evaluate(spec).reason).toBe('CriteriaMatched');
});

test.each(
  Object.entries({
    'no value matches': { criteria: { region: ['westus'] } },
    'a label lists no values': { criteria: { region: [] } },
    'its value belongs to another label': { criteria: { region: ['gold'] } },
    'only its criteria hold': { criteria: { region: ['eastus'] }, criteriaExpression: "tier == 'free'" },
    'only its expression holds': { criteria: { region: ['westus'] }, criteriaExpression: "tier == 'gold'" },
  }),
)('a rule does not run when %s', (_, spec) => {
  expect(evaluate(spec)).toEqual({
    reason: 'CriteriaNotMatched',
    message: expect.stringContaining('region=EastUS, Tier=gold'),
  });
});

test.each(
  Object.entries({
    'a misspelt label, even one that the result does not need': [
      "true || regoin == 'eastus'",
      '"regoin" is not a cluster label',
    ],
    'a name that every JavaScript object has': ["constructor == 'x'", '"constructor" is not a cluster label'],
    'a result that is no boolean': ['region', 'not true or false'],
    'broken syntax': ['region ==', 'spec.criteriaExpression'],
  }),
)('an expression is in error with %s', (_, [criteriaExpression, message]) => {
  expect(evaluate({ criteriaExpression })).toEqual({
    reason: 'CriteriaExpressionError',
    message: expect.stringContaining(message),
  });
});

const TEN = '[0,1,2,3,4,5,6,7,8,9]';
const nested = (levels, wrap, core) =>
  Array.from({ length: levels }).reduce<string>((inner, _, i) => wrap(inner, i), core);

test.each(
  Object.entries({
    'nested macros': [nested(8, (inner, i) => `${TEN}.exists(x${i}, ${inner})`, 'false'), 'its macros'],
    'macros over a list that a macro binds': [
      `[${TEN}].all(l, ${nested(8, (inner) => `l.all(x, ${inner})`, 'true')})`,
      'its macros',
    ],
    'a string that doubles': [`size([region]${'.map(s, s + s)'.repeat(30)}[0]) > 0`, 'the size of its values'],
    'a list that doubles': [`[[1]]${'.map(l, l + l)'.repeat(30)} == []`, 'the size of its values'],
    'a value that doubles by sharing': [`[1]${'.map(l, [l, l])'.repeat(30)} == []`, 'the size of its values'],
    'time zones in a loop': [`${TEN}.all(a, ${TEN}.all(b, timestamp(0).getHours('Asia/Tokyo') > 0))`, 'its time zones'],
    'counted repeats': [`region.matches('${'a{999}'.repeat(200)}')`, 'its regular expressions'],
    'a computed pattern, whose error `||` would hide': [
      `region.matches('(a{30}' + '){30}${'b'.repeat(50)}') || true`,
      'its regular expressions',
    ],
    'Unicode classes': [`region.matches(r'${'\\pL'.repeat(500)}')`, 'its regular expressions'],
    'wide ranges that ignore case': [`region.matches(r'(?i)${'[b-\\x{ffff}]'.repeat(50)}')`, 'its regular expressions'],
  }),
)('an expression is refused for the cost of %s', (_, [criteriaExpression, cause]) => {
  expect(evaluate({ criteriaExpression })).toEqual({
    reason: 'CriteriaExpressionError',
    message: expect.stringContaining(`limit of 20000 steps to evaluate, because of ${cause}`),
  });
});

test.each([`${'['.repeat(4000)}${']'.repeat(4000)}`, `${'1+'.repeat(4000)}1`, `${'true?true:'.repeat(800)}true`])(
  'deep expression %# is refused',
  (criteriaExpression) => {
    expect(evaluate({ criteriaExpression }).message).toContain('nested more than 100 levels deep');
  },
);

const regions = Array.from({ length: 300 }, (_, i) => `'region-${i}'`);

test.each(
  Object.entries({
    'a list of 300 names': `region in [${regions.join()}, 'eastus']`,
    '300 alternatives': `${regions.map((name) => `region == ${name}`).join(' || ')} || tier == 'gold'`,
    'a macro over 300 names': `[${regions.join()}, 'east'].exists(r, region.startsWith(r))`,
    'two nested macros': `${TEN}.all(a, ${TEN}.map(b, a + b).all(c, c < 19))`,
    'everyday patterns': `region.matches('(?i)^(EAST|west)[a-z]{2,63}(-[0-9]{1,3})?$') && !region.matches('^' + tier)`,
  }),
)('the limits leave room for %s', (_, criteriaExpression) => {
  expect(evaluate({ criteriaExpression }).reason).toBe('CriteriaMatched');
});

test('a long label name with many values is read', () => {
  const criteria = { ['n'.repeat(500_000)]: Array.from({ length: 100_000 }, () => 'v'), tier: ['gold'] };
  expect(evaluate({ criteria }).reason).toBe('CriteriaMatched');
});
