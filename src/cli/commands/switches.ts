import { readRequests } from '../../model/api/requests.ts';
import { BACKFILL_ANNOTATION, type RuleObject } from '../../model/api/resource.ts';
import {
  sortDependentsFirst,
  type RuleSelection,
  type SelectionOptions,
  applyToEachRule,
  selectRules,
} from '../kube/rule-selection.ts';
import { openRequests, readStatusOrEmpty, readUncheckedSpec } from '../kube/stored-rule.ts';
import { printInfo } from '../output/terminal.ts';

export async function setSuspended(names: string[], suspend: boolean, options: SelectionOptions): Promise<number> {
  const selection = await selectRules(names, options);
  return applyToEachRule(suspend ? sortDependentsFirst(selection) : selection, async (object) => {
    const name = selection.nameOf(object.metadata);
    if (Boolean(readUncheckedSpec(object).suspend) === suspend) {
      await selection.rules.migrateFieldManager(object);
      return printInfo(`${name} is ${suspend ? 'already' : 'not'} suspended.`);
    }
    await selection.rules.setSpecField(object, 'suspend', suspend || undefined);
    printInfo(
      suspend
        ? `Suspended ${name}. Writes that have begun will finish.`
        : `Resumed ${name}. It will catch up on the windows that it missed.`,
    );
  });
}

export async function runCancelCommand(names: string[], options: SelectionOptions): Promise<number> {
  const selection = await selectRules(names, options);
  return applyToEachRule(sortDependentsFirst(selection), async (object) =>
    printInfo(await selection.rules.retryOnConflict(object, (latest) => cancelOne(selection, latest))),
  );
}

async function cancelOne({ rules, nameOf }: RuleSelection, object: RuleObject): Promise<string> {
  const { metadata } = object;
  const name = nameOf(metadata);
  const removeAnnotation = (): Promise<RuleObject> => rules.annotate(metadata, { [BACKFILL_ANNOTATION]: null });
  if (metadata.annotations?.[BACKFILL_ANNOTATION] && !readRequests(metadata.annotations).backfill) {
    await removeAnnotation();
    return `Removed the backfill annotation of ${name}, which could not be read.`;
  }
  const [running, next] = openRequests(object, readStatusOrEmpty(object));
  if (!running && !metadata.annotations?.[BACKFILL_ANNOTATION]) return `${name} has no backfill to cancel.`;
  if (!running) {
    await removeAnnotation();
    return `The backfill of ${name} had already ended. Removed its annotation.`;
  }
  await (running.origin === 'spec' ? rules.setSpecField(object, 'backfill', undefined) : removeAnnotation());
  return [
    `Cancelled backfill ${running.requestId} of ${name}. Writes that have begun will finish, and written windows stay.`,
    ...(running.origin === 'spec' ? ['It was in the spec, so remove it from your manifest too.'] : []),
    ...(next ? [`Backfill ${next.requestId}, from the spec, now runs.`] : []),
  ].join(' ');
}
