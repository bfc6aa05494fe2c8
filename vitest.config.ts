import { join, relative } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/**
 * The slowest files, with those that mostly wait between those that mostly compute. The other files that
 * start servers follow, and the short ones fill the end of the run.
 */
const ORDER = [
  'cli/ledgers',
  'e2e/range-scans',
  'cli/cluster',
  'e2e/orphans',
  'docs/guides',
  'e2e/dropped-ledger',
  'cli/chains',
  'e2e/history',
  'e2e/replace',
  'e2e/calendar',
  'cli/printed-commands',
  'e2e/ledgers',
  'simulation/simulation',
  'deploy/',
  'e2e',
  'unit/grammar',
  'unit/scan-equivalence',
  'sandbox/cluster',
  'cli/validate',
  '',
];
const getRank = ({ moduleId }: TestSpecification): number =>
  ORDER.findIndex((part) => relative(import.meta.dirname, moduleId).includes(part));

/** With no durations from an earlier run, Vitest orders by file size, so a small, slow file would end the run alone. */
class SlowFirstSequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    return (await super.sort(files)).toSorted((a, b) => getRank(a) - getRank(b));
  }
}

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    exclude: ['test/release/**', 'test/mutations/**'],
    sequence: { sequencer: SlowFirstSequencer },
    // End-to-end files wait for about half of their time, so two cores need four workers.
    maxWorkers: 4,
    // Files share their worker's API server, and Microsoft's KQL parser, which takes seconds to load.
    isolate: false,
    // For the thousand short-lived processes that tests start, and the API servers, which share two cores with them.
    env: {
      GOGC: '400',
      GOMAXPROCS: '1',
      NODE_COMPILE_CACHE: join(import.meta.dirname, 'node_modules/.cache/node'),
    },
    restoreMocks: true,
    unstubEnvs: true,
    maxConcurrency: 8,
    testTimeout: 360_000,
    hookTimeout: 180_000,
  },
});
