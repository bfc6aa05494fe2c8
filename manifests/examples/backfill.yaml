# An hourly rule that also fills in a week of history. To wait for it:
#   kubectl wait summaryrule/cpu-hourly --for=condition=Backfill --timeout=10m
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: cpu-hourly
spec:
  database: Metrics
  table: CpuHourly
  interval: 1h
  body: |
    CpuUsage
    | where Timestamp between (_startTime .. _endTime)
    | summarize Samples = count(), Total = sum(Value), Peak = max(Value) by bin(Timestamp, 1h), Host
  backfill:
    # The same id resumes. A new id starts a new request.
    requestId: first-week
    startTime: "2026-01-05T00:00:00Z" # inclusive
    endTime: "2026-01-12T00:00:00Z" # exclusive
    maxInFlight: 8
