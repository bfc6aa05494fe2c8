{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "operator.metadataWith" (dict "root" . "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  summaryrule-operator.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
