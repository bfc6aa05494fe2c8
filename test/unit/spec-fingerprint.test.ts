import { expect, test } from 'vitest';
import { ACCEPT_SPEC_ANNOTATION } from '../../src/model/api/resource.ts';
import { createFingerprint, FINGERPRINT_CONDITION, findSpecChange } from '../../src/model/api/spec-fingerprint.ts';

const METADATA = { namespace: 'a', name: 'b', uid: 'c', resourceVersion: '1', generation: 2 };
const PRUNED = { table: 'T', lateRows: { within: '1d' } };
const SPEC = { ...PRUNED, suspend: true, lateRows: { within: '1d', action: 'Repair' } };
const RECORDED = createFingerprint({ metadata: METADATA, spec: SPEC });

function getMessage(spec, metadata = {}, conditions = [{ type: FINGERPRINT_CONDITION, message: RECORDED }]) {
  const object = { metadata: { ...METADATA, ...metadata }, spec };
  return findSpecChange(object, createFingerprint(object), conditions)?.message;
}

test('the stored format of a fingerprint is fixed', () => {
  expect(RECORDED).toBe('139a100c c6111cdd4c79 lateRows.action lateRows.within suspend table');
});

test('lost fields and changed values are reported', () => {
  expect(getMessage(PRUNED)).toContain('lost lateRows.action, suspend within generation 2');
  expect(getMessage({ ...SPEC, suspend: false })).toContain('changed within generation 2');
});

test('a new default, a new generation, a new UID and a status with no fingerprint are no change', () => {
  expect(getMessage({ ...SPEC, timeZone: 'UTC', lateRows: { ...SPEC.lateRows, sources: [] } })).toBeUndefined();
  expect(getMessage(PRUNED, { generation: 1 })).toBeUndefined();
  expect(getMessage(PRUNED, { uid: 'restored' })).toBeUndefined();
  expect(getMessage(PRUNED, {}, [])).toBeUndefined();
});

test('the annotation accepts only the spec that its value names', () => {
  const annotations = { [ACCEPT_SPEC_ANNOTATION]: /accept-spec=(\w+)/.exec(getMessage(PRUNED))[1] };
  expect(getMessage(PRUNED, { annotations })).toBeUndefined();
  expect(getMessage({ table: 'T' }, { annotations })).toContain('lateRows.within');
});
