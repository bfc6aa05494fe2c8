# Each host's peak CPU, written once an hour. The table is created if it is absent.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: cpu-peak
spec:
  database: Metrics
  table: CpuPeak
  interval: 1h
  # An hour runs this long after it ends, so that late rows are counted.
  ingestionDelay: 5m
  # _startTime and _endTime are the window's first and last instant.
  body: |
    CpuUsage
    | where Timestamp between (_startTime .. _endTime)
    | summarize Peak = max(Value) by bin(Timestamp, 1h), Host
