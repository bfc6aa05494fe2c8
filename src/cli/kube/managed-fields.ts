import { USER_FIELD_MANAGER } from '../../model/api/resource.ts';

/** The plugin's field manager before 0.3.0. */
const LEGACY_FIELD_MANAGER = 'kubectl-summaryrule';

interface FieldSet {
  [field: string]: FieldSet;
}

interface ManagedFieldsEntry {
  manager?: string;
  operation?: string;
  fieldsV1?: FieldSet;
}

function mergeFieldSets(left: FieldSet, right: FieldSet = {}): FieldSet {
  const merged = { ...left };
  for (const [field, children] of Object.entries(right)) merged[field] = mergeFieldSets(left[field] ?? {}, children);
  return merged;
}

/** Whether the plugin, or kubectl under the plugin's field manager, set `spec.suspend`. A sync from git keeps it. */
export function isSuspendSetByUser(managedFields: unknown): boolean {
  return ((managedFields ?? []) as ManagedFieldsEntry[]).some(
    ({ manager, fieldsV1 }) => manager === USER_FIELD_MANAGER && fieldsV1?.['f:spec']?.['f:suspend'] !== undefined,
  );
}

/** Returns `managedFields` with the legacy manager's entry merged into the current one's, or undefined if it has none. */
export function renameLegacyManager(managedFields: unknown): ManagedFieldsEntry[] | undefined {
  const entries = (managedFields ?? []) as ManagedFieldsEntry[];
  const findEntry = (name: string): ManagedFieldsEntry | undefined =>
    entries.find(({ manager, operation }) => manager === name && operation === 'Update');
  const [legacy, current] = [findEntry(LEGACY_FIELD_MANAGER), findEntry(USER_FIELD_MANAGER)];
  if (!legacy) return undefined;
  const fieldsV1 = mergeFieldSets(legacy.fieldsV1 ?? {}, current?.fieldsV1);
  return [
    ...entries.filter((entry) => entry !== legacy && entry !== current),
    { ...legacy, manager: USER_FIELD_MANAGER, fieldsV1 },
  ];
}
