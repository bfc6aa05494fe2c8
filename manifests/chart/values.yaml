image:
  # Required. No image is published: docs/guides/build.md shows how to build one.
  repository: ""
  # Defaults to the chart's appVersion. A digest takes precedence.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required. The cluster URI of each database, such as
#   Metrics: https://example.eastus.kusto.windows.net
kustoEndpoints: {}
# Exact hostnames or IP addresses outside Kusto's own domains that may get the operator's token.
kustoTrustedHosts: []
# Matched by spec.criteria, and given to each body as variables such as _region.
clusterLabels: {}
# Tables, as database.table, whose rules start nothing.
disabledTables: []
# The namespaces whose rules run. Empty means all. If set, access is granted in these alone.
namespaces: []
# A label selector that rules must match.
selector: ""
# If set, a namespace may use only its listed databases. "*" stands for every namespace.
#   team-a: [Metrics]
namespaceDatabases: {}
settleTime: 2m
maxRunTime: 1h
# How often to look for source rows that came after their window was written.
lateRowsInterval: 5m
maxConcurrency: 512
logLevel: info
# Serves the probes and /metrics.
port: 8081
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

azure:
  # The client id of a managed identity or application. Setting it turns on workload identity.
  clientId: ""
  # Needed only if the identity is not in the cluster's own tenant.
  tenantId: ""

crd:
  # Installs and upgrades the CRD. Turning it off never deletes the CRD.
  install: true
  # Adds an admission policy that denies deleting the CRD, or replacing it with adx-mon's or an older one.
  protect: false

serviceAccount:
  create: true
  name: ""
  annotations: {}

rbac:
  create: true
  userRoles:
    # The ClusterRoles NAME-view and NAME-edit, to bind to people.
    create: true
    aggregateToView: true
    # Off, because whoever may edit a rule acts with the operator's Kusto identity.
    aggregateToEdit: false

# One replica leads, and the others stand by.
replicaCount: 2
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 768Mi
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Empty spreads the replicas over nodes and zones where it can.
topologySpreadConstraints: []
fullnameOverride: ""
# Added to every object, and to the pods.
commonLabels: {}

networkPolicy:
  enabled: false
  # Who may reach the probes and /metrics, as NetworkPolicy peers. Empty means anyone.
  metricsFrom: []
  # DNS, then Kusto, Azure's sign-in and the API server. Add the port of any other endpoint or proxy.
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 60s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Replaces an alert's severity, such as
  #   SummaryRuleStalled: critical
  severities: {}
  # How many windows in a row must give no rows before SummaryRuleWritesNoRows starts to count.
  emptyWindows: 2
  # How long a closed window may stay unwritten before SummaryRuleLagging starts to count.
  lagSeconds: 1800
  # Where you host docs/reference/alerts.md. Each alert then links to its section.
  runbookUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
