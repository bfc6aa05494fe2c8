# One row for each host and day in Oslo. When the clocks change, a day has 23 or 25 hours.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: usage-daily
spec:
  database: Metrics
  table: UsageDaily
  interval: 1d
  timeZone: Europe/Oslo
  dependsOn: [usage-hourly]
  # bin(Timestamp, 1d) would cut at midnight UTC. _startTime is the instant of midnight in Oslo.
  body: |
    UsageHourly
    | where Timestamp between (_startTime .. _endTime)
    | summarize Samples = sum(Samples), Total = sum(Total) by Host
    | project Timestamp = _startTime, Host, Samples, Total
