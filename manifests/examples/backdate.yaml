# A backfill whose rows age as if they had been written at the time.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: cpu-percentiles
spec:
  database: Metrics
  table: CpuPercentiles
  interval: 1d
  body: |
    CpuUsage
    | where Timestamp between (_startTime .. _endTime)
    | summarize Median = percentile(Value, 50), P95 = percentile(Value, 95) by bin(Timestamp, 1d), Host
  backfill:
    requestId: first-week
    startTime: "2026-01-05T00:00:00Z"
    endTime: "2026-01-12T00:00:00Z"
    maxInFlight: 2
    # Retention and the hot cache count from each window's start instead of from today.
    # A range that the table's retention would drop at once is refused.
    backdate: true
