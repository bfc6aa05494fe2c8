import { expect, test } from 'vitest';
import type { Status } from '../../src/model/api/status.ts';
import {
  CURSOR_CONDITION,
  HEALTH_CONDITION,
  OPERATIONS_CONDITION,
  OUR_CURSOR_REASON,
  getTakeoverTime,
  isLastRunByAdxMon,
} from '../../src/plan/ownership/adx-mon.ts';
import { getHourTime, formatHour, buildRule, SETTLE_MS, buildStatus } from './fixtures.ts';

const createCondition = (type: string, message: string, fields = {}) => ({
  type,
  status: 'True' as const,
  message,
  ...fields,
});
const cursor = createCondition(CURSOR_CONDITION, formatHour(10));
const createOperationsCondition = (message: string) => createCondition(OPERATIONS_CONDITION, message);
const createTrackedOperation = (operationId: string) =>
  createOperationsCondition(
    JSON.stringify([{ operationId, startTime: formatHour(9), endTime: '2026-03-02T09:59:59.9999999Z' }]),
  );
const buildAdxMonStatus = (fields: Partial<Status>) => buildStatus({ ledger: undefined, ...fields });
const getGoneTime = (dueHour: number) => getHourTime(dueHour + 2) + SETTLE_MS;

// adx-mon has submitted windows up to hour 10, so its next is due at hour 11.
test.each(
  Object.entries<[Partial<Status>, object, number, number]>({
    'at once while adx-mon is quiet': [
      { conditions: [cursor, createOperationsCondition('[]')] },
      {},
      10.5,
      getHourTime(10.5),
    ],
    'at once if its list of operations is null': [
      { conditions: [cursor, createOperationsCondition('null')] },
      {},
      10.5,
      getHourTime(10.5),
    ],
    'at once while its next window waits out a delay': [
      { conditions: [cursor] },
      { ingestionDelay: '30m' },
      11.25,
      getHourTime(11.25),
    ],
    'only when it is gone, if a window is due': [{ conditions: [cursor] }, {}, 11, getGoneTime(11)],
    'only when it is gone, if only our default delay hides a due window': [
      { conditions: [cursor] },
      { ingestionDelay: undefined },
      11.05,
      getGoneTime(11),
    ],
    'at once if it only tracks an operation': [
      { conditions: [cursor, createTrackedOperation('a')] },
      {},
      10.5,
      getHourTime(10.5),
    ],
    'only when it is gone, if a window is nearly due': [{ conditions: [cursor] }, {}, 10.95, getGoneTime(11)],
    'at once if a window is nearly due, but a pass has just ended': [
      { conditions: [cursor, { ...createTrackedOperation('a'), lastTransitionTime: formatHour(10.95) }] },
      {},
      10.95,
      getHourTime(10.95),
    ],
    'only when it is gone, if it has a backlog': [
      { conditions: [cursor, createTrackedOperation('')] },
      {},
      10.5,
      getGoneTime(11),
    ],
    'only when it is gone, if it has yet to see an edit': [
      { conditions: [cursor, createCondition(HEALTH_CONDITION, '', { observedGeneration: 0 })] },
      {},
      10.5,
      getGoneTime(11),
    ],
    'only when it is gone, if its list cannot be read': [
      { conditions: [cursor, createOperationsCondition('[{')] },
      {},
      10.5,
      getGoneTime(11),
    ],
    'only when it is gone, if it runs a backfill': [
      { conditions: [cursor], backfill: { requestId: 'a', phase: 'Running' } },
      {},
      10.5,
      getGoneTime(11),
    ],
    'by its last sign of life, if it has no cursor': [
      { conditions: [createCondition(HEALTH_CONDITION, '', { lastTransitionTime: formatHour(9) })] },
      {},
      10.5,
      getGoneTime(9),
    ],
  }),
)('a rule is taken from adx-mon %s', (_, [fields, spec, nowHour, expected]) => {
  expect(getTakeoverTime(buildAdxMonStatus(fields), buildRule(spec), SETTLE_MS, getHourTime(nowHour))).toBe(expected);
});

test.each(
  Object.entries<[Status, boolean]>({
    'a new rule was not run by adx-mon': [buildAdxMonStatus({}), false],
    'a rule with its cursor was run by adx-mon': [buildAdxMonStatus({ conditions: [cursor] }), true],
    'a rule that lost its ledger but kept our cursor was not run by adx-mon': [
      buildAdxMonStatus({ conditions: [{ ...cursor, reason: OUR_CURSOR_REASON }] }),
      false,
    ],
  }),
)('%s', (_, [status, expected]) => {
  expect(isLastRunByAdxMon(status)).toBe(expected);
});
