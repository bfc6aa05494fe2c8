// Which answer the endpoint gives wherever Kusto's documentation allows several.
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { BEHAVIORS, type BehaviorName, PROFILES } from '../sandbox/kusto/behaviors.ts';
import { IS_REAL_ENDPOINT, TIMEOUT_MS, openEndpoint } from './endpoint.ts';
import { NotObservableError, PROBES } from './probes.ts';

vi.setConfig({ testTimeout: 2 * TIMEOUT_MS, hookTimeout: TIMEOUT_MS });

const NAMES = Object.keys(BEHAVIORS) as BehaviorName[];
const NEED_FULL_SLOTS = new Set<BehaviorName>(['throttledWrite', 'inlineIngestionTakesSlot']);
const isDuration = (name: string) => name.endsWith('Ms');

test.for(NAMES)('the profiles have every answer of %s', (name) => {
  expect(new Set(PROFILES.map((profile) => profile[name]))).toEqual(new Set(BEHAVIORS[name].answers));
});

describe('the endpoint gives a known answer', () => {
  const reportLines: string[] = [];
  let endpoint;

  beforeAll(async () => {
    endpoint = await openEndpoint();
  });
  afterAll(async () => {
    if (IS_REAL_ENDPOINT) process.stdout.write(`\nAnswers of ${endpoint?.url}:\n${reportLines.join('\n')}\n\n`);
    await endpoint?.close();
  });

  test.for(NAMES)('%s', async (name, { skip }) => {
    const report = (text: string) => reportLines.push(`  ${name.padEnd(28)}${text}`);
    const answer = await PROBES[name](endpoint).catch((error) => {
      report(`${error instanceof NotObservableError ? 'not observable' : 'failed'}: ${error.message}`);
      if (error instanceof NotObservableError) skip(error.message);
      throw error;
    });
    report(String(answer));
    if (isDuration(name)) expect(answer).toBeGreaterThanOrEqual(0);
    else expect(BEHAVIORS[name].answers).toContain(answer);
  });
});

describe.skipIf(IS_REAL_ENDPOINT).each(PROFILES)('a probe reports the answer of profile %#', (profile) => {
  let endpoint;

  beforeAll(async () => {
    // A long lag keeps the consistency probe independent of the machine's load.
    endpoint = await openEndpoint({ ...profile, weakConsistencyLagMs: TIMEOUT_MS });
  });
  afterAll(() => endpoint?.close());

  test.for(NAMES)('%s', async (name) => {
    const { settings } = endpoint.standIn;
    settings.otherIngestions = NEED_FULL_SLOTS.has(name) ? settings.capacity : 0;
    const answer = await PROBES[name](endpoint);
    // A duration is measured, so only its sign is compared.
    const normalize = (value: unknown) => (isDuration(name) ? Math.sign(Number(value)) : value);
    expect(normalize(answer)).toBe(normalize(profile[name]));
  });
});
