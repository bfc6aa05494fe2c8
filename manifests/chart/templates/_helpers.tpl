{{- define "operator.name" -}}
{{- $derived := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "operator.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "operator.name" .) -}}
{{- end }}

{{- define "operator.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "operator.ownLabels" -}}
{{ include "operator.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The chart's own labels win, because its selectors depend on them. */}}
{{- define "operator.labelsWith" -}}
{{- merge (include "operator.ownLabels" .root | fromYaml) .labels .root.Values.commonLabels | toYaml }}
{{- end }}

{{- define "operator.labels" -}}
{{- include "operator.labelsWith" (dict "root" . "labels" dict) }}
{{- end }}

{{- define "operator.metadataWith" -}}
name: {{ include "operator.name" .root }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "operator.labelsWith" . | nindent 2 }}
{{- end }}

{{- define "operator.metadata" -}}
{{- include "operator.metadataWith" (dict "root" . "labels" dict) }}
{{- end }}

{{- define "operator.image" -}}
{{- $repository := required "Set image.repository. No image is published: docs/guides/build.md shows how to build and push one." .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{- define "operator.args" -}}
{{- if not .Values.kustoEndpoints }}
{{- fail "Set kustoEndpoints, such as --set kustoEndpoints.Metrics=https://example.eastus.kusto.windows.net" }}
{{- end }}
{{- range $database, $url := .Values.kustoEndpoints }}
- {{ printf "--kusto-endpoints=%s=%s" $database $url | quote }}
{{- end }}
{{- range .Values.kustoTrustedHosts }}
- {{ printf "--kusto-trusted-hosts=%s" . | quote }}
{{- end }}
{{- range $label, $value := .Values.clusterLabels }}
- {{ printf "--cluster-labels=%s=%s" $label $value | quote }}
{{- end }}
{{- range .Values.disabledTables }}
- {{ printf "--disabled-tables=%s" . | quote }}
{{- end }}
{{- with .Values.namespaces }}
- --namespaces={{ sortAlpha . | join "," }}
{{- end }}
{{- with .Values.selector }}
- {{ printf "--selector=%s" . | quote }}
{{- end }}
{{- range $namespace, $databases := .Values.namespaceDatabases }}
{{- range $databases }}
- {{ printf "--namespace-databases=%s=%s" $namespace . | quote }}
{{- end }}
{{- end }}
- --settle-time={{ .Values.settleTime }}
- --max-run-time={{ .Values.maxRunTime }}
- --late-rows-interval={{ .Values.lateRowsInterval }}
- --max-concurrency={{ int .Values.maxConcurrency }}
- --log-level={{ .Values.logLevel }}
- --health-probe-port=:{{ int .Values.port }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
