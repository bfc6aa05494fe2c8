# A daily rollup of the hourly table in backfill.yaml.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: cpu-daily
spec:
  database: Metrics
  table: CpuDaily
  interval: 1d
  # A day waits until cpu-hourly has written all 24 of its hours, live or backfilled.
  dependsOn: [cpu-hourly]
  body: |
    CpuHourly
    | where Timestamp between (_startTime .. _endTime)
    | summarize Samples = sum(Samples), Total = sum(Total), Peak = max(Peak) by bin(Timestamp, 1d), Host
  backfill:
    requestId: first-week
    startTime: "2026-01-05T00:00:00Z"
    endTime: "2026-01-12T00:00:00Z"
    maxInFlight: 2
