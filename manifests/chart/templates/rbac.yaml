{{- /* A role and its binding to the operator. An empty namespace means the whole cluster. */}}
{{- define "operator.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "operator.labels" .root | nindent 4 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "operator.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "operator.serviceAccount" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "operator.ruleAccess" -}}
- apiGroups: [adx-mon.azure.com]
  resources: [summaryrules]
  verbs: [list, watch, patch]
- apiGroups: [adx-mon.azure.com]
  resources: [summaryrules/status]
  verbs: [update]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- /* RBAC cannot limit create to a name, and a shard's Lease has a hash in its name. */}}
{{- define "operator.leaseAccess" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  {{- if not (or .Values.namespaces .Values.selector) }}
  resourceNames: [summaryrule-operator]
  {{- end }}
  verbs: [get, update]
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "operator.name" . }}
{{- range .Values.namespaces | default (list "") }}
{{- include "operator.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "operator.ruleAccess" $)) }}
{{- end }}
{{- include "operator.grant" (dict "root" . "name" (printf "%s-lease" $name) "namespace" .Release.Namespace "rules" (include "operator.leaseAccess" .)) }}
{{- end }}
