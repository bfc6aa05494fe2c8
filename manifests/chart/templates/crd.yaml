{{- /*
The CRD never enters a release's manifest, because Helm deletes what leaves the manifest and re-applies it on rollback.
It is a hook instead: Helm never deletes a CRD that is a hook, and Helm 4 applies hooks server-side.
*/}}
{{- $crd := .Files.Get "files/summaryrules.yaml" | fromYaml }}
{{- with .Values.commonLabels }}{{ $_ := set $crd.metadata "labels" . }}{{ end }}
{{- $applyCommand := "kubectl apply --server-side --force-conflicts --field-manager=helm -f crds" }}
{{- $live := dict }}
{{- if or .Values.crd.install .Release.IsUpgrade }}
{{- $live = lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- end }}

{{- /* A release from before 0.3.0 has the CRD in its manifest, and only the live annotation stops its deletion. */}}
{{- if and .Release.IsUpgrade $live (ne (dig "metadata" "annotations" "helm.sh/resource-policy" "" $live) "keep") }}
{{- fail (printf "The CRD %s lacks the annotation helm.sh/resource-policy=keep, so an upgrade could delete it and every rule. Run `%s`, then upgrade again." $crd.metadata.name $applyCommand) }}
{{- end }}

{{- $shouldApply := .Values.crd.install }}
{{- if and $shouldApply $live }}
{{- $versionKey := "adx-mon.azure.com/operator-version" }}
{{- $liveVersion := dig "metadata" "annotations" $versionKey "0.0.0" $live }}
{{- /* A patch to adx-mon's schema leaves the version annotation in place, but not this field. */}}
{{- $hasOwnSchema := dig "schema" "openAPIV3Schema" "properties" "spec" "properties" "suspend" false (first $live.spec.versions) }}
{{- $isNewer := and $hasOwnSchema (eq 1 ((semver $liveVersion).Compare (semver (get $crd.metadata.annotations $versionKey)) | int)) }}
{{- $isCurrent := eq (toJson $live.spec.versions) (toJson $crd.spec.versions) }}
{{- /* Hooks ignore --force-conflicts, and a client-side hook can only create. */}}
{{- $canApply := not (hasPrefix "v3." .Capabilities.HelmVersion.Version) }}
{{- range $live.metadata.managedFields }}
{{- if and (hasKey (dig "fieldsV1" "f:spec" dict .) "f:versions") (not (and (hasPrefix "helm" .manager) (eq .operation "Apply"))) }}
{{- $canApply = false }}
{{- end }}
{{- end }}
{{- if not (or $isNewer $isCurrent $canApply) }}
{{- fail (printf "The CRD %s differs from this chart's, and Helm cannot replace it. Run `%s`, then run Helm again. Existing rules stay." $crd.metadata.name $applyCommand) }}
{{- end }}
{{- $shouldApply = and $canApply (not $isNewer) (not (and $isCurrent (eq $liveVersion (get $crd.metadata.annotations $versionKey)))) }}
{{- end }}

{{- if $shouldApply }}
{{- /* Under `helm template` every lookup is empty. The CRD is then no hook, because Argo CD deletes and re-creates hooks. */}}
{{- if or $live (lookup "v1" "Namespace" "" "kube-system") }}
{{- $_ := set $crd.metadata.annotations "helm.sh/hook" "pre-install,pre-upgrade" }}
{{- end }}
{{ toYaml $crd }}
{{- end }}
