# Generated from manifests/chart by `npm run manifests`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: summaryrule-operator
  namespace: "summaryrule-system"
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
spec:
  maxUnavailable: 1
  # A replica that is not ready must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: summaryrule-operator
      app.kubernetes.io/instance: "summaryrule-operator"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: summaryrule-operator
  namespace: "summaryrule-system"
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: summaryrule-operator
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [adx-mon.azure.com]
    resources: [summaryrules]
    verbs: [list, watch, patch]
  - apiGroups: [adx-mon.azure.com]
    resources: [summaryrules/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: summaryrule-operator-view
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [adx-mon.azure.com]
    resources: [summaryrules]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: summaryrule-operator-edit
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [adx-mon.azure.com]
    resources: [summaryrules]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: summaryrule-operator
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: summaryrule-operator
subjects:
  - kind: ServiceAccount
    name: summaryrule-operator
    namespace: "summaryrule-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: summaryrule-operator-lease
  namespace: "summaryrule-system"
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [summaryrule-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: summaryrule-operator-lease
  namespace: "summaryrule-system"
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: summaryrule-operator-lease
subjects:
  - kind: ServiceAccount
    name: summaryrule-operator
    namespace: "summaryrule-system"
---
apiVersion: v1
kind: Service
metadata:
  name: summaryrule-operator
  namespace: "summaryrule-system"
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
spec:
  # It exists for scraping each replica, above all one that is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/instance: "summaryrule-operator"
  ports:
    - name: http
      port: 8081
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: summaryrule-operator
  namespace: "summaryrule-system"
  labels:
    app.kubernetes.io/instance: summaryrule-operator
    app.kubernetes.io/name: summaryrule-operator
    app.kubernetes.io/version: 0.3.0
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: summaryrule-operator
      app.kubernetes.io/instance: "summaryrule-operator"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: summaryrule-operator
        app.kubernetes.io/name: summaryrule-operator
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: summaryrule-operator
      # The operator drains for up to 20 seconds.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "summaryrule-operator:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - "--kusto-endpoints=DATABASE=https://CLUSTER.REGION.kusto.windows.net"
            - --settle-time=2m
            - --max-run-time=1h
            - --late-rows-interval=5m
            - --max-concurrency=512
            - --log-level=info
            - --health-probe-port=:8081
          ports:
            - name: http
              containerPort: 8081
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 100m
              memory: 256Mi
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: summaryrule-operator
              app.kubernetes.io/instance: "summaryrule-operator"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: summaryrule-operator
              app.kubernetes.io/instance: "summaryrule-operator"
      nodeSelector:
        kubernetes.io/os: linux
