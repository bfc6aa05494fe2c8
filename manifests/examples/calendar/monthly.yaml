# One row for each host and calendar month in Oslo.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: usage-monthly
spec:
  database: Metrics
  table: UsageMonthly
  interval: 1mo
  timeZone: Europe/Oslo
  # A month waits until all of its days are written.
  dependsOn: [usage-daily]
  body: |
    UsageDaily
    | where Timestamp between (_startTime .. _endTime)
    | summarize Samples = sum(Samples), Total = sum(Total) by Host
    | project Timestamp = _startTime, Host, Samples, Total
