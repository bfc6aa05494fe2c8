import { widenToGrid } from '../../../model/time/grid.ts';
import { type Range, getBoundingRange, mergeRanges } from '../../../model/time/ranges.ts';
import { BACKFILL_ANNOTATION, getRuleKey, type RuleName, type RuleObject } from '../../../model/api/resource.ts';
import { encodeStatus } from '../../../model/api/status.ts';
import { getInputRanges } from '../../../model/ledger/upstream.ts';
import { getReach } from '../../../plan/dependencies/dependencies.ts';
import { EXIT } from '../../errors.ts';
import {
  type RuleSelection,
  type SelectionOptions,
  applyToEachRule,
  selectRules,
  excludeByReason,
} from '../../kube/rule-selection.ts';
import { readDirectoryEntries } from '../../kube/rule-directory.ts';
import { getUpstreamKeys, indexByKey, withIndirectSources } from '../../kube/rule-graph.ts';
import { type Format, printData } from '../../output/output.ts';
import { getRequestedRange, checkOrder, type RangeOptions, alignToGrid } from '../../arguments/snap.ts';
import { getEndedBackfill, readStatusOrEmpty, readStored } from '../../kube/stored-rule.ts';
import { printWarning, printInfo } from '../../output/terminal.ts';
import { toRangeDocument } from '../../output/times.ts';
import { checkWaitOptions, reportEndings, waitForAll, type WaitOptions, type Watch } from '../../kube/wait.ts';
import { admitRequest, type AdmitOptions } from './admit.ts';
import { type Block, type BlockOptions, parseBlockOptions, createRequestId } from './block.ts';
import { getBackfillProgress } from './watch.ts';

interface Options extends SelectionOptions, RangeOptions, BlockOptions, AdmitOptions, WaitOptions {
  output?: Format;
}

type Requested = Watch & { block: Block };

export async function runBackfillCommand(names: string[], options: Options): Promise<number> {
  const now = Date.now();
  checkOrder(options, now);
  checkWaitOptions(options);
  const choices = parseBlockOptions(options);
  const requestId = options.requestId ?? createRequestId(now);
  const selection = excludeByReason(await selectRules(names, options), names, ['CriteriaNotMatched', 'StandingBy']);
  const printMessage = options.output || options.dryRun ? printWarning : printInfo;
  // Append and Replace must touch no time but that which was asked for.
  const needs = (choices.onExisting ?? 'Skip') === 'Skip' ? getDependentRanges(selection, options, now) : undefined;
  const requested: Requested[] = [];

  const request = async (object: RuleObject): Promise<void> => {
    const { range, warnings } = resolveRange(object, needs?.get(getRuleKey(object.metadata)), options, now);
    const requestedBlock = { requestId, ...toRangeDocument(range), ...choices };
    const { block, mustStore, ...admission } = admitRequest(
      object,
      selection.nameOf(object.metadata),
      requestedBlock,
      options,
      now,
    );
    const stored =
      mustStore && !options.dryRun
        ? await selection.rules.annotate(object.metadata, { [BACKFILL_ANNOTATION]: JSON.stringify(block) })
        : object;
    if (!selection.isList) warnings.forEach((text) => printWarning(text));
    printMessage(admission.message);
    admission.warnings.forEach((text) => printWarning(text));
    requested.push({
      object: stored,
      block,
      readProgress: (...latest) => getBackfillProgress(...latest, block.requestId),
    });
  };
  const code = await applyToEachRule(selection, (object) => selection.rules.retryOnConflict(object, request), {
    needsUpstream: true,
  });

  if (options.wait) await waitForAll(selection, requested, options.timeout);
  if (options.output || options.dryRun) {
    const items = requested.map((one) => toDocument(one, options.wait ?? false));
    await printData(selection.isList ? { items } : { backfill: items[0]?.backfill }, options.output ?? 'yaml');
  }
  return options.wait && !reportEndings(selection, requested, printMessage) ? EXIT.failed : code;
}

function resolveRange(
  object: RuleObject,
  needed: Range[] | undefined,
  options: RangeOptions,
  now: number,
): ReturnType<typeof alignToGrid> {
  const { rule } = readStored(object);
  const { range, warnings } = alignToGrid(getRequestedRange(options, now, rule.timeZone), rule, now);
  const [whole = range] = getBoundingRange(mergeRanges([range], needed ?? []));
  return { range: widenToGrid(whole, rule.grid), warnings };
}

/** A daily rule's first window starts before an hourly rule's does, and waits for all the hours that it reads. */
function getDependentRanges({ objects }: RuleSelection, options: RangeOptions, now: number): Map<string, Range[]> {
  const needs = new Map<string, Range[]>();
  const entries = readDirectoryEntries(indexByKey(objects));
  for (const object of objects.toReversed()) {
    try {
      const { range } = resolveRange(object, needs.get(getRuleKey(object.metadata)), options, now);
      const reader = withIndirectSources(readStored(object), (key) => entries.get(key)?.rule);
      for (const key of getUpstreamKeys(object)) {
        const upstream = entries.get(key)?.rule;
        if (upstream)
          needs.set(key, mergeRanges(needs.get(key) ?? [], getInputRanges([range], getReach(reader, upstream))));
      }
    } catch {
      // The same error is reported when this rule's turn comes.
    }
  }
  return needs;
}

/** The block that was stored or, after a wait, the status that it came to. */
function toDocument({ object, block }: Requested, waited: boolean): RuleName & { backfill: unknown } {
  const { namespace, name } = object.metadata;
  if (!waited) return { namespace, name, backfill: block };
  const { requestId } = block;
  const status = readStatusOrEmpty(object);
  const own = status.backfill?.requestId === requestId ? encodeStatus(status).backfill : undefined;
  return { namespace, name, backfill: own ?? getEndedBackfill(status, requestId) ?? { requestId } };
}
