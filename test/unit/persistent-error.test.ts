import { expect, test } from 'vitest';
import { PersistentError } from '../../src/kusto/persistent-error.ts';

test('an error shows from the second failure, and another once it has come twice, whatever ids it holds', () => {
  const error = new PersistentError();
  const shown = ['Down 1', 'Down 2', 'Down 3', 'Slow 4', 'Denied 5', 'Denied 6', 'Denied 7'].map((message) => {
    error.recordFailure(message);
    return error.message;
  });
  expect(shown).toEqual([undefined, 'Down 2', 'Down 2', 'Down 2', 'Down 2', 'Denied 6', 'Denied 6']);
  expect([error.recordSuccess(), error.message, error.recordFailure('Denied')]).toEqual([true, undefined, false]);
});
