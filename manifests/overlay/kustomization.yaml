# An example overlay. Set your image, endpoint, labels and client id.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kustomize]
images:
  - name: summaryrule-operator
    newName: registry.example.com/summaryrule-operator
patches:
  - target: {kind: Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args/0
        value: --kusto-endpoints=Metrics=https://example.eastus.kusto.windows.net
      - op: add
        path: /spec/template/spec/containers/0/args/1
        value: --cluster-labels=region=eastus
      - op: add
        path: /spec/template/metadata/labels/azure.workload.identity~1use
        value: "true"
  - target: {kind: ServiceAccount}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000}
