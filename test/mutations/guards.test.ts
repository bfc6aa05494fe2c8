// Tests the simulation's checkers: with one guard cut out of the source, some seed must fail.
import { expect, test } from 'vitest';
import { getExpectedSymptom, GUARDS } from '../simulation/mutations.ts';
import { runSimulation } from '../simulation/run-simulation.ts';

test.concurrent.each(GUARDS)(
  'without the guard %s, a checker reports it',
  async (guard) => {
    await expect(runSimulation('--seeds=2000', `--without=${guard}`)).rejects.toMatchObject({
      code: 1,
      stdout: expect.stringMatching(`seed \\d+: .*${getExpectedSymptom(guard)}`),
    });
  },
  900_000,
);
