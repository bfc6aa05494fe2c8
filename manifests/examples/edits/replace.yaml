# An edit of ../backfill.yaml that corrects the body and recomputes one day.
# Apply it once that backfill has completed.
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
    | where Value > 0 // a restarting agent reports 0
    | summarize Samples = count(), Total = sum(Value), Peak = max(Value) by bin(Timestamp, 1h), Host
  backfill:
    requestId: without-zeros
    startTime: "2026-01-06T00:00:00Z"
    endTime: "2026-01-07T00:00:00Z"
    # Each window's rows are swapped in one step: readers see the old ones or the new ones.
    onExisting: Replace
    # Picks one window's rows in CpuHourly. It must use every cluster label that the body uses.
    replaceWhere: Timestamp between (_startTime .. _endTime)
