import { isWriterId } from '../../kql/commands/tags.ts';
import { LEDGER_ANNOTATION } from '../../model/api/resource.ts';
import { type ClusterOptions, Rules } from '../kube/cluster.ts';
import { UsageError } from '../errors.ts';
import { printInfo } from '../output/terminal.ts';

interface Options extends ClusterOptions {
  clear?: boolean;
}

export async function setLedgerChoice(argument: string, choice: string | undefined, options: Options): Promise<void> {
  if ((choice === undefined) !== Boolean(options.clear)) throw new UsageError('give either a choice or --clear');
  if (choice !== undefined && !['own', 'now'].includes(choice) && !isWriterId(choice))
    throw new UsageError(`the choice ${JSON.stringify(choice)} is not own, now or a writer id`);
  const rules = new Rules(options);
  const { metadata } = await rules.retryOnConflict(await rules.get(argument), (object) =>
    rules.annotate(object.metadata, { [LEDGER_ANNOTATION]: choice ?? null }),
  );
  printInfo(
    choice
      ? `Set the ledger choice of ${metadata.name} to ${choice}.`
      : `Cleared the ledger choice of ${metadata.name}.`,
  );
}
