# The first of three rules that roll CPU samples up into Oslo's days and months.
# Oslo is always a whole number of hours from UTC, so plain hours add up to its days.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: usage-hourly
spec:
  database: Metrics
  table: UsageHourly
  interval: 1h
  body: |
    CpuUsage
    | where Timestamp between (_startTime .. _endTime)
    | summarize Samples = count(), Total = sum(Value) by bin(Timestamp, 1h), Host
