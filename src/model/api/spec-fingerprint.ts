// A write under a CRD that lacks a spec field deletes that field and keeps metadata.generation. This detects it.
import { formatAnnotateCommand } from '../annotate-command.ts';
import { findCondition } from './conditions.ts';
import { type FieldProbe, SPEC_PROBE } from './field-probes.ts';
import type { StatusReason } from './reasons.ts';
import { ACCEPT_SPEC_ANNOTATION, type RuleObject } from './resource.ts';
import type { Condition } from './status.ts';
import { computeDigest } from '../text.ts';

/** Its message is the fingerprint. Conditions are the only part of status that adx-mon's CRD does not prune. */
export const FINGERPRINT_CONDITION = 'SpecRecorded';

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** The values of known fields by path, such as `lateRows.action`. An array or a map counts as one value. */
function flattenSpec(value: unknown, probe: FieldProbe = SPEC_PROBE, prefix: string = ''): [string, unknown][] {
  if (!isObject(value)) return [];
  return Object.entries(probe).flatMap(([name, child]): [string, unknown][] => {
    if (child && !Array.isArray(child)) return flattenSpec(value[name], child, `${prefix}${name}.`);
    return value[name] === undefined ? [] : [[prefix + name, value[name]]];
  });
}

function hashFields(fields: ReadonlyMap<string, unknown>, paths: readonly string[]): string {
  return computeDigest(
    paths.map((path) => fields.get(path)),
    12,
  );
}

function hashVersion({ uid, generation }: RuleObject['metadata']): string {
  return computeDigest([uid, generation], 8);
}

/** A digest of the UID and generation, a digest of the spec's values, and their paths. It is stored, so the format is fixed. */
export function createFingerprint({ metadata, spec }: RuleObject): string {
  const fields = new Map(flattenSpec(spec));
  const paths = [...fields.keys()].toSorted();
  return [hashVersion(metadata), hashFields(fields, paths), ...paths].join(' ');
}

/**
 * Reports a spec that differs from the one recorded for the same UID and generation. `fingerprint` is that of `object`.
 * Only recorded paths are compared, so a field that a later CRD adds as a default is no change.
 */
export function findSpecChange(
  { metadata, spec }: RuleObject,
  fingerprint: string,
  conditions: readonly Condition[],
): StatusReason | undefined {
  const { message: recorded, observedGeneration } = findCondition(conditions, FINGERPRINT_CONDITION) ?? {};
  if (recorded === undefined || recorded === fingerprint) return undefined;
  const [versionHash, fieldsHash, ...paths] = recorded.split(' ');
  const fields = new Map(flattenSpec(spec));
  const lostPaths = paths.filter((path) => !fields.has(path));
  const hasChanged = versionHash === hashVersion(metadata) && fieldsHash !== hashFields(fields, paths);
  // A manifest does not restore what the plugin had set, such as `suspend`, so a new generation is not enough.
  const isStillPruned =
    findCondition(conditions, 'Stalled')?.reason === 'SpecPruned' &&
    versionHash === hashVersion({ ...metadata, generation: observedGeneration ?? 0 }) &&
    lostPaths.length > 0;
  if (!hasChanged && !isStillPruned) return undefined;
  // The value names this generation and spec, so a leftover annotation accepts no later change.
  const acceptValue = computeDigest(fingerprint, 12);
  if (metadata.annotations?.[ACCEPT_SPEC_ANNOTATION] === acceptValue) return undefined;
  const change = lostPaths.length > 0 ? `lost ${lostPaths.join(', ')}` : 'changed';
  const command = formatAnnotateCommand(metadata, ACCEPT_SPEC_ANNOTATION, acceptValue);
  return {
    reason: 'SpecPruned',
    message: `The spec ${change} within generation ${observedGeneration ?? metadata.generation}, as after a write under another CRD. Apply the manifest again, and repeat any change that the plugin made. If the present spec is intended, run \`${command}\`.`,
  };
}
