import type { BenchmarkHarness } from './harness.ts';
import type { Row } from './table.ts';

export interface Scenario<Size extends string = string> {
  name: string;
  about: string;
  /** Each is a flag. The scenario runs once for every combination of their values. */
  sizes: Record<Size, number[]>;
  onlyWhenNamed?: true;
  /** The stand-in runs the queries and keeps their rows, which takes it far more CPU. */
  keepsRows?: true;
  run(harness: BenchmarkHarness, sizes: Record<Size, number>, report: (figures: Row) => void): Promise<void>;
}

/** Infers the sizes' names. */
export function defineScenario<Size extends string>(definition: Scenario<Size>): Scenario<Size> {
  return definition;
}
