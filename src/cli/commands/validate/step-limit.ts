// Parsers take exponential time on some short texts. Work is counted in steps, so a result is the same on any machine.
import type { TextProblem } from './problem.ts';

// Published queries take at most 300,000 steps, and generated ones under 500 for each character.
const BASE_STEPS = 1_000_000;
const STEPS_PER_CHARACTER = 500;
const MAX_STEPS = 20_000_000;

export const TOO_COSTLY: TextProblem = {
  severity: 'error',
  code: 'TooCostly',
  offset: 0,
  message: 'This is too long or too deep to check. Simplify it, or move parts into stored functions.',
};

/** Linear in the input, so that a short text whose analysis is exponential is refused early. */
export function getStepLimit(characterCount: number): number {
  return Math.min(MAX_STEPS, BASE_STEPS + STEPS_PER_CHARACTER * characterCount);
}

let remainingSteps = Infinity;

/** Throws once the enclosing `runWithStepLimit` has no steps left. */
export function recordSteps(stepCount: number): void {
  if ((remainingSteps -= stepCount) < 0) throw new RangeError('The step limit is exceeded.');
}

/** Returns undefined if `work` records more than `maxSteps` or overflows the stack. */
export function runWithStepLimit<Result>(work: () => Result, maxSteps: number): Result | undefined {
  const outerSteps = remainingSteps;
  remainingSteps = maxSteps;
  try {
    const result = work();
    // Microsoft's parser catches some errors and continues.
    return remainingSteps < 0 ? undefined : result;
  } catch (error) {
    if (remainingSteps < 0 || error instanceof RangeError) return undefined;
    throw error;
  } finally {
    remainingSteps = outerSteps;
  }
}
