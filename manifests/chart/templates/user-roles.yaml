{{- /* Neither role may write status: it is the ledger that keeps windows from being written twice. */}}
{{- if and .Values.rbac.create .Values.rbac.userRoles.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "operator.name" . }}-view
  labels:
    {{- include "operator.labels" . | nindent 4 }}
    {{- if .Values.rbac.userRoles.aggregateToView }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [adx-mon.azure.com]
    resources: [summaryrules]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "operator.name" . }}-edit
  labels:
    {{- include "operator.labels" . | nindent 4 }}
    {{- if .Values.rbac.userRoles.aggregateToEdit }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [adx-mon.azure.com]
    resources: [summaryrules]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
