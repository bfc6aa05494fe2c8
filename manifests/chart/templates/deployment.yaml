apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "operator.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "operator.labelsWith" (dict "root" . "labels" .Values.podLabels) | fromYaml }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if .Values.azure.clientId }}
      {{- $_ := set $labels "azure.workload.identity/use" "true" }}
      {{- /* Pods get their identity when they are created, so a new one must replace them. */}}
      {{- $_ := set $annotations "checksum/azure" (toJson .Values.azure | sha256sum) }}
      {{- end }}
      labels:
        {{- toYaml $labels | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "operator.serviceAccount" . }}
      # The operator drains for up to 20 seconds.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: operator
          image: {{ include "operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "operator.args" . | trim | nindent 12 }}
          ports:
            - name: http
              containerPort: {{ int .Values.port }}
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
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- range $field, $value := dict "resources" .Values.resources "env" .Values.extraEnv "volumeMounts" .Values.extraVolumeMounts }}
          {{- with $value }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "operator.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- range $field, $value := set (pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity") "volumes" .Values.extraVolumes }}
      {{- with $value }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
