import { expect, test } from 'vitest';
import { KustoError } from '../../src/kusto/port.ts';
import { MINUTE } from '../../src/model/time/duration.ts';
import { LookupCache, type LookupContext } from '../../src/operator/reconciler/lookup-cache.ts';
import type { LookupRequest } from '../../src/plan/lookups.ts';
import { systemClock } from '../../src/runtime/clock.ts';
import type { Logger } from '../../src/runtime/logger.ts';
import { createHourRange } from './fixtures.ts';

test('a refused comparison is forgotten once it is no longer retried', async () => {
  let now = 0;
  const clock = { ...systemClock, monotonic: () => now };
  const answered = Promise.withResolvers<void>();
  const answers = new LookupCache('rule', clock, { warn() {} } as unknown as Logger, answered.resolve);
  const endpoint = { lookUp: { body: () => Promise.reject(new KustoError('refused', 'Forbidden.')) } };
  answers.put([{ kind: 'comparison', key: 'key', parameters: { windows: [createHourRange(0)] } } as LookupRequest], {
    rule: {},
    endpoint,
    logOf: () => ({ getReadLagMs: () => 0 }),
  } as unknown as LookupContext);
  await answered.promise;
  answers.evictExpired(true);
  expect(answers.facts.comparison?.statusReason?.reason).toBe('KustoRefused');
  now = 2 * MINUTE;
  answers.evictExpired(true);
  expect(answers.facts.comparison).toBeUndefined();
});
