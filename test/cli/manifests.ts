export const WINDOWED = 'T | where At between (_startTime .. _endTime)';

export function createManifest(name: string, spec: object = {}, metadata: object = {}) {
  return {
    apiVersion: 'adx-mon.azure.com/v1',
    kind: 'SummaryRule',
    metadata: { name, ...metadata },
    spec: { database: 'Metrics', table: 'Hourly', interval: '1h', body: WINDOWED, ...spec },
  };
}

/** Omits NoTimeColumn, for tests whose bodies are cut short to show something else. */
export function excludeUndated<Item extends { code: string }>(findings: readonly Item[]): Item[] {
  return findings.filter(({ code }) => code !== 'NoTimeColumn');
}
