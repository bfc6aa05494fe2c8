import { HOUR } from '../../src/model/time/duration.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { decodeStatus } from '../../src/model/api/status.ts';

export const MIDNIGHT = Date.parse('2026-01-01T00:00:00Z');
export const createHourRange = (from, to) => ({ startTime: MIDNIGHT + from * HOUR, endTime: MIDNIGHT + to * HOUR });
export const REQUEST = { requestId: 'a', startTime: '2025-01-01T00:00:00Z', endTime: '2025-01-02T00:00:00Z' };
export const createConditionStatus = (type, reason = type) => ({
  conditions: [{ type, status: 'True', reason, message: `It is ${reason}.` }],
});
export const createStalledStatus = (reason) => createConditionStatus('Stalled', reason);
export const STANDBY = { standby: { writer: 'w', holder: 'default/other' } };
/** Windows had rows up to hour 1, and have run up to the given hour. */
export const createRunStatus = (hour) => ({
  lastRun: {
    ...createHourRange(hour - 1, hour),
    windows: 1,
    rows: hour > 1 ? 0 : 5,
    rowsThrough: createHourRange(0, 1).endTime,
  },
});

/** An hourly rule with a delay of five minutes, which owes windows from midnight on. */
export function createRuleView(name, { spec, status, selected = true } = {}) {
  const metadata = { namespace: 'default', name, uid: `uid-${name}`, resourceVersion: '1', generation: 1 };
  const { rule } = resolveRule(
    metadata,
    { database: 'Metrics', table: 'T', interval: '1h', body: 'print _startTime', ...spec },
    {},
  );
  return {
    object: { metadata },
    rule,
    selected,
    status: { ...decodeStatus({}), ledger: { database: 'Metrics', table: 'T', liveFrom: MIDNIGHT }, ...status },
  };
}

export function createControllerView(rules, overrides = {}) {
  const lane = { inUse: 1, waiting: 2, unchangedForMs: 0 };
  const slots = { budget: 8, lanes: { live: lane, 'catch-up': lane, backfill: lane } };
  return {
    rules: () => rules,
    endpoints: () => [{ url: 'https://example.kusto.windows.net', available: true, slots }],
    logs: () => [{ database: 'Metrics', failing: false, backlog: 3 }],
    leading: () => true,
    isCrdOutdated: () => false,
    getUnavailableNamespaces: () => [],
    getNotReadyReason: () => undefined,
    ...overrides,
  };
}
