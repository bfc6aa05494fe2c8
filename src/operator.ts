import './operator/process/heap.ts';
import { OPERATOR_NAME } from './model/api/resource.ts';
import { truncateText, getErrorMessage } from './model/text.ts';
import { parseFlags, UsageError } from './operator/process/flags.ts';
import { runOperator } from './operator/process/run.ts';

try {
  process.exit(await runOperator(parseFlags(process.argv.slice(2))));
} catch (error) {
  console.error(`${OPERATOR_NAME}: ${truncateText(getErrorMessage(error), 1000)}`);
  process.exit(error instanceof UsageError ? 2 : 1);
}
