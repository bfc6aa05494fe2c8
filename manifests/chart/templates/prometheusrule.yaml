{{- if .Values.prometheusRule.enabled }}
{{- $release := printf "job=%q, namespace=%q" (include "operator.name" .) .Release.Namespace }}
{{- $values := .Values.prometheusRule }}
{{- $text := .Files.Get "files/alerts.yaml" | replace "$RELEASE" $release }}
{{- $text = $text | replace "$LAG_SECONDS" (int $values.lagSeconds | toString) }}
{{- $text = $text | replace "$EMPTY_WINDOWS" (int $values.emptyWindows | toString) }}
{{- $spec := fromYaml $text }}
{{- $names := list }}
{{- range $rule := (first $spec.groups).rules }}
{{- $names = append $names .alert }}
{{- $_ := mergeOverwrite .labels $values.alertLabels }}
{{- with get $values.severities .alert }}{{ $_ := set $rule.labels "severity" . }}{{ end }}
{{- with $values.runbookUrl }}{{ $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}{{ end }}
{{- end }}
{{- range keys $values.severities }}
{{- if not (has . $names) }}
{{- fail (printf "prometheusRule.severities names %s, but the alerts are %s." . (join ", " $names)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "operator.metadataWith" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
