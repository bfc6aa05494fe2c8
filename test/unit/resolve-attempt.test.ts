import { expect, test } from 'vitest';
import { resolveAttempt } from '../../src/executor/attempt/resolve-attempt.ts';
import { buildAttempt } from './fixtures.ts';

const ended = (state: string, shouldRetry = false) => ({ ending: { state, reason: 'Because.', shouldRetry } });
const late = { settleTimePassed: true };
const written = { state: 'written' };
const waits = { state: 'unsettled' };
const unknown = (why: string) => ({ state: 'unsettled', unknown: why });
const retried = { state: 'failed', reason: 'Because.', permanent: false };
const hopeless = { ...retried, permanent: true };
const vanished = { ...retried, reason: 'The write left no trace in Kusto.', leftNoTrace: true };

test.each(
  Object.entries<object[]>({
    'Completed is written, though an empty window leaves no tag': [ended('Completed'), written],
    'a tag proves a write that Kusto calls Failed': [{ ...ended('Failed'), tagPresent: true }, written],
    'a tag proves a write that left no other trace': [{ tagPresent: true }, written],
    'InProgress waits, even past the settle time': [{ ...ended('InProgress'), ...late }, waits],
    'Scheduled waits': [{ ...ended('Scheduled'), ...late }, waits],
    'Failed is permanent': [ended('Failed'), hopeless],
    'Failed is retried if Kusto advises it': [ended('Failed', true), retried],
    'BadInput is permanent': [ended('BadInput'), hopeless],
    'Abandoned is retried': [ended('Abandoned'), retried],
    'Throttled is retried': [ended('Throttled'), retried],
    'Canceled is retried': [ended('Canceled'), retried],
    'Skipped without a tag is retried': [ended('Skipped'), retried],
    'an ending with no reason is named by its state': [
      { ending: { state: 'Abandoned', reason: '' } },
      { ...retried, reason: 'The operation ended as Abandoned.' },
    ],
    'a partial append is left to a person, whatever Kusto advises': [
      ended('PartiallySucceeded', true),
      unknown('PartiallySucceeded'),
    ],
    'a partial append stays unknown after Kusto forgets it': [
      late,
      unknown('PartiallySucceeded'),
      { unknown: 'PartiallySucceeded' },
    ],
    'a partial Replace is repeated': [ended('PartiallySucceeded'), retried, { kind: 'Replace' }],
    'no trace means nothing before the settle time': [{}, waits],
    'no trace after the settle time allows another try': [late, vanished],
    'an unexplained live write holds that try back': [{ ...late, hasSuspects: true }, waits],
    'an unexplained write that never ends is left to a person': [
      { ...late, hasSuspects: true, outOfTime: true },
      unknown('NeverEnded'),
    ],
    'an operation that outlives its cancelling is left to a person': [
      { ...ended('InProgress'), outOfTime: true },
      unknown('NeverEnded'),
    ],
    'no trace proves nothing if a read failed': [{ ...late, isComplete: false }, waits],
    'a failure proves nothing if the tag could not be read': [{ ...ended('Failed'), isComplete: false }, waits],
    'a tag proves a write even if the logs could not be read': [{ tagPresent: true, isComplete: false }, written],
    'reads that never heal leave the write to a person': [
      { ...late, isComplete: false, outOfTime: true },
      unknown('CannotLookUp'),
    ],
    "no trace proves nothing about adx-mon's untagged write": [late, unknown('NoTrace'), { kind: 'Inherited' }],
  }),
)('%s', (_, [evidence, verdict, attempt]) => {
  expect(
    resolveAttempt(buildAttempt(0, attempt), {
      settleTimePassed: false,
      outOfTime: false,
      hasSuspects: false,
      tagPresent: false,
      isComplete: true,
      ...evidence,
    }),
  ).toEqual(verdict);
});
