{{- if .Values.crd.protect }}
{{- $crd := .Files.Get "files/summaryrules.yaml" | fromYaml }}
{{- $specSchema := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- $name := printf "%s-crd" (include "operator.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        resourceNames: [{{ $crd.metadata.name }}]
        operations: [UPDATE, DELETE]
  variables:
    - name: isDelete
      expression: request.operation == 'DELETE'
    # The old and the new operator version, each as one integer.
    - name: versions
      expression: >-
        [oldObject, object]
        .map(crd, crd.metadata.?annotations[?'adx-mon.azure.com/operator-version'].orValue('0.0.0'))
        .map(version, version.split('-')[0].split('.'))
        .map(parts, int(parts[0]) * 1000000 + int(parts[1]) * 1000 + int(parts[2]))
  validations:
    - expression: "!variables.isDelete"
      message: Deleting this CRD deletes every SummaryRule. Set the chart value crd.protect to false first.
    - expression: >-
        variables.isDelete || object.spec.versions.all(version,
        version.?schema.?openAPIV3Schema.?properties.?status[?'x-kubernetes-preserve-unknown-fields'].orValue(false) &&
        {{ keys $specSchema.properties | sortAlpha | toJson }}.all(field,
        version.schema.openAPIV3Schema.properties.?spec.?properties[?field].hasValue()))
      message: The new CRD lacks spec or status fields that summaryrule-operator needs.
    - expression: variables.isDelete || variables.versions[1] >= variables.versions[0]
      message: The new CRD is older than the installed one, by the annotation adx-mon.azure.com/operator-version.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
