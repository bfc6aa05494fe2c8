# One manifest for many clusters. Each operator, started with a label such as
# --cluster-labels=region=eastus, writes its own region's rows to the shared table.
apiVersion: adx-mon.azure.com/v1
kind: SummaryRule
metadata:
  name: cpu-by-region
spec:
  database: Metrics
  table: CpuByRegion
  interval: 1h
  # The rule runs only where a label has one of these values.
  # For anything more, use CEL: criteriaExpression: "!region.endsWith('-canary')"
  criteria:
    region: [eastus, westeurope]
  # Each cluster label is a variable: region becomes _region.
  body: |
    CpuUsage
    | where Timestamp between (_startTime .. _endTime)
    | where Region == _region
    | summarize Average = avg(Value) by bin(Timestamp, 1h), Region
