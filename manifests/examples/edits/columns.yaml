# An edit of ../basic.yaml that puts Region in front of Host. Apply it after that one.
# Values are written by column name: the table gains Region, which is empty in older rows.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: cpu-peak
spec:
  database: Metrics
  table: CpuPeak
  interval: 1h
  ingestionDelay: 5m
  body: |
    CpuUsage
    | where Timestamp between (_startTime .. _endTime)
    | summarize Peak = max(Value) by bin(Timestamp, 1h), Region, Host
  # Optional: shows rows of the new shape without waiting for the next hour.
  backfill:
    requestId: with-region
    startTime: "2026-01-05T00:00:00Z"
    endTime: "2026-01-05T06:00:00Z"
    maxInFlight: 2
