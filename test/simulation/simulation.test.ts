import { expect, test } from 'vitest';
import { runSimulation } from './run-simulation.ts';
import { simulateSeed } from './simulate.ts';

test('the first seeds break no promise', async () => {
  const { stdout } = await runSimulation('--seeds=32').catch((failure) => failure);
  expect(stdout).toMatch(/^32 seeds, .*: 0 failed/);
});

test('a seed replays exactly', async () => {
  const [first, second] = [[], []];
  await simulateSeed(7, { trace: (line) => first.push(line) });
  await simulateSeed(7, { trace: (line) => second.push(line) });
  expect(first.length).toBeGreaterThan(50);
  expect(second).toEqual(first);
});
