{{- if .Values.serviceAccount.create }}
{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- with .Values.azure.clientId }}{{ $_ := set $annotations "azure.workload.identity/client-id" . }}{{ end }}
{{- with .Values.azure.tenantId }}{{ $_ := set $annotations "azure.workload.identity/tenant-id" . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "operator.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
