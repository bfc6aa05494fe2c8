// Moves rules between adx-mon and this operator.
import { isUtc } from '../../model/time/time-zone.ts';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatCommandLine } from '../../model/command-line.ts';
import { findCondition } from '../../model/api/conditions.ts';
import { MINUTE } from '../../model/time/duration.ts';
import {
  DESIRED_OWNER_ANNOTATION,
  OPERATOR_NAME,
  OWNER_ANNOTATION,
  type RuleObject,
} from '../../model/api/resource.ts';
import type { Rules } from '../kube/cluster.ts';
import { sortDependentsFirst, type SelectionOptions, applyToEachRule, selectRules } from '../kube/rule-selection.ts';
import { openRequests, readStatusOrEmpty, readUncheckedSpec } from '../kube/stored-rule.ts';
import { printWarning, printInfo } from '../output/terminal.ts';

const ADX_MON_OWNER = 'ingestor';
const DEFAULT_TIMEOUT_MS = 60 * MINUTE;
const POLL_INTERVAL_MS = 500;

const getOwner = ({ metadata }: RuleObject): string | undefined => metadata.annotations?.[OWNER_ANNOTATION];

export async function takeOverRules(names: string[], options: SelectionOptions): Promise<number> {
  const selection = await selectRules(names, options);
  return applyToEachRule(selection, (first) =>
    selection.rules.retryOnConflict(first, async (object) => {
      const [name, owner] = [selection.nameOf(object.metadata), getOwner(object)];
      if (owner === OPERATOR_NAME) return printInfo(`${name} already belongs to this operator.`);
      // Any write can make adx-mon lose a status update, so a rule that needs no annotation gets none.
      if (!owner) return printInfo(`${name} has no owner, so an operator that watches it takes it without a request.`);
      await selection.rules.annotate(object.metadata, { [DESIRED_OWNER_ANNOTATION]: OPERATOR_NAME });
      printInfo(`Requested the takeover of ${name} from ${owner}.`);
      if (readUncheckedSpec(object).suspend)
        printInfo(`It is suspended. To resume it:\n  ${formatCommandLine('resume', object.metadata)}`);
    }),
  );
}

export async function releaseRules(names: string[], options: SelectionOptions & { timeout?: number }): Promise<number> {
  const selection = await selectRules(names, options);
  const { rules } = selection;
  return applyToEachRule(sortDependentsFirst(selection), async ({ metadata }) => {
    const name = selection.nameOf(metadata);
    // The listed version may predate the wait for earlier rules.
    let object = await rules.get(metadata.name, metadata.namespace);
    if (getOwner(object) === OPERATOR_NAME) {
      assertAdxMonCanRun(object);
      if (!readUncheckedSpec(object).suspend) object = await rules.setSpecField(object, 'suspend', true);
      printWarning(`Suspended ${name}. Waiting for its writes to end.`);
    } else if (!object.metadata.annotations?.[DESIRED_OWNER_ANNOTATION]) {
      return printInfo(`${name} does not belong to this operator.`);
    }
    const deadline = Date.now() + (options.timeout ?? DEFAULT_TIMEOUT_MS);
    await rules.retryOnConflict(object, async (latest) => {
      const drained = await waitUntilDrained(rules, latest, deadline);
      await rules.annotate(drained.metadata, { [OWNER_ANNOTATION]: ADX_MON_OWNER, [DESIRED_OWNER_ANNOTATION]: null });
    });
    printInfo(`Handed ${name} back to adx-mon.`);
  });
}

function assertAdxMonCanRun(object: RuleObject): void {
  const [spec, status] = [readUncheckedSpec(object), readStatusOrEmpty(object)];
  if (spec.timeZone && !isUtc(spec.timeZone))
    throw new Error(`adx-mon does not support spec.timeZone, which is ${spec.timeZone}`);
  if (spec.offset) throw new Error(`adx-mon does not support spec.offset, which is ${spec.offset}`);
  for (const field of ['interval', 'ingestionDelay'] as const)
    if (/d|w|mo/.test(spec[field] ?? ''))
      throw new Error(`adx-mon cannot parse spec.${field}, which is ${spec[field]}; use the units h, m and s`);
  if (spec.backfill) throw new Error('adx-mon would run spec.backfill again; let it end, then remove it');
  if (openRequests(object, status).length > 0 || status.repairs.length > 0)
    throw new Error('a backfill or recompute has not ended; wait for it, then run the command again');
}

/** Returns the first version of the rule that this operator can no longer write rows for. */
async function waitUntilDrained(rules: Rules, first: RuleObject, deadline: number): Promise<RuleObject> {
  const { name, namespace, uid } = first.metadata;
  for (let object = first; ; object = await rules.get(name, namespace)) {
    if (object.metadata.uid !== uid) throw new Error(`${name} was deleted and created again`);
    if (getOwner(object) !== OPERATOR_NAME) return object;
    if (!readUncheckedSpec(object).suspend)
      throw new Error(`spec.suspend of ${name} was reset, so its owner is unchanged`);
    const { conditions, observedGeneration, attempts } = readStatusOrEmpty(object);
    if (observedGeneration === object.metadata.generation) {
      if (findCondition(conditions, 'Ready')?.status === 'True' && attempts.length === 0) return object;
      const stalled = findCondition(conditions, 'Stalled');
      if (stalled) throw new Error(`${name} is suspended and stalled, so its owner is unchanged: ${stalled.message}`);
    }
    if (Date.now() >= deadline)
      throw new Error(`${name} was not Ready within --timeout; it stays suspended, and its owner is unchanged`);
    await sleep(POLL_INTERVAL_MS);
  }
}
