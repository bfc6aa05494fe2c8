import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';

/** Plain Node runs the operator's code several times faster than the test runner does. */
export const runSimulation = (...flags) =>
  promisify(execFile)(process.execPath, [join(import.meta.dirname, 'main.ts'), ...flags]);
