import { expect, test } from 'vitest';
import { DESIRED_OWNER_ANNOTATION, OPERATOR_NAME, OWNER_ANNOTATION } from '../../src/model/api/resource.ts';
import { decodeStatus } from '../../src/model/api/status.ts';
import { isOwnedOrNew } from '../../src/operator/reconciler/ownership.ts';
import { CURSOR } from '../e2e/support/adx-mon.ts';
import { formatHour } from './fixtures.ts';

const ADX_MON_STATUS = {
  conditions: [{ type: CURSOR, status: 'True', reason: 'ExecutionCompleted', message: formatHour(1) }],
};

test.each([
  ['is new, and has no owner annotation yet', {}, undefined, true],
  ['is owned', { [OWNER_ANNOTATION]: OPERATOR_NAME }, ADX_MON_STATUS, true],
  ['belongs to adx-mon', { [OWNER_ANNOTATION]: 'ingestor' }, undefined, false],
  ['adx-mon may still run', { [DESIRED_OWNER_ANNOTATION]: OPERATOR_NAME }, ADX_MON_STATUS, false],
])('whether readers of a table wait for a rule that %s', (_, annotations, status, expected) => {
  const owned = annotations[OWNER_ANNOTATION] === OPERATOR_NAME;
  expect(isOwnedOrNew({ object: { metadata: { annotations } }, owned, stored: decodeStatus(status) })).toBe(expected);
});
