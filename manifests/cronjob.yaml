# Runs the operator hourly. Install the chart with replicaCount=0 first, for the CRD and the ServiceAccount.
# For a single run: kubectl create job now --namespace summaryrule-system --from cronjob/summaryrule-operator
apiVersion: batch/v1
kind: CronJob
metadata:
  name: summaryrule-operator
  namespace: summaryrule-system
spec:
  schedule: "10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels: {azure.workload.identity/use: "true"}
        spec:
          serviceAccountName: summaryrule-operator
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: operator
              image: registry.example.com/summaryrule-operator:0.3.0
              args:
                - --kusto-endpoints=Metrics=https://example.eastus.kusto.windows.net
                - --exit-when-idle=30s
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
