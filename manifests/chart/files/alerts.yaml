# The chart fills in the words in capitals. Every replica reports every rule,
# so `max by` gives one alert, and it lasts through a change of leader.
groups:
  - name: summaryrule-operator
    rules:
      - alert: SummaryRuleLagging
        expr: |
          max by (job, namespace, rule_namespace, rule) (summaryrule_lag_seconds{$RELEASE}) > $LAG_SECONDS
          unless on (rule_namespace, rule) summaryrule_suspended{$RELEASE}
          unless on (rule_namespace, rule) summaryrule_stalled{$RELEASE}
          unless on (rule_namespace, rule) summaryrule_standby{$RELEASE}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A SummaryRule is behind.
          # The reason is no label, because each change of it would start the ten minutes again.
          description: >-
            {{ $labels.rule_namespace }}/{{ $labels.rule }} has not written a window that closed {{ $value | humanizeDuration }} ago
            {{- with printf `summaryrule_reconciling{$RELEASE, rule_namespace=%q, rule=%q}` $labels.rule_namespace $labels.rule | query }}:
            {{ . | first | label "reason" }}{{ end }}.
      - alert: SummaryRuleStalled
        expr: max by (job, namespace, rule_namespace, rule, reason) (summaryrule_stalled{$RELEASE}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A SummaryRule needs a person.
          description: "{{ $labels.rule_namespace }}/{{ $labels.rule }} is stalled: {{ $labels.reason }}."
      - alert: SummaryRuleBackfillFailed
        expr: max by (job, namespace, rule_namespace, rule) (summaryrule_backfill_phase{$RELEASE, phase="Failed"}) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A backfill has failed.
          description: "The backfill of {{ $labels.rule_namespace }}/{{ $labels.rule }} has failed. status.backfill.message says why."
      - alert: SummaryRuleHistoryStopped
        expr: max by (job, namespace, rule_namespace, rule, reason) (summaryrule_history_stopped{$RELEASE}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A SummaryRule cannot meet its spec.history.
          description: "The history of {{ $labels.rule_namespace }}/{{ $labels.rule }} has stopped: {{ $labels.reason }}."
      - alert: SummaryRuleStale
        expr: max by (job, namespace, rule_namespace, rule) (summaryrule_stale_windows{$RELEASE}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A table no longer equals its SummaryRule's query.
          description: "{{ $labels.rule_namespace }}/{{ $labels.rule }} has {{ $value }} stale windows. status.stale lists them."
      - alert: SummaryRuleWritesNoRows
        expr: |
          max by (job, namespace, rule_namespace, rule) (summaryrule_empty_windows{$RELEASE}) >= $EMPTY_WINDOWS
          unless on (rule_namespace, rule) summaryrule_suspended{$RELEASE}
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A SummaryRule that used to write rows writes none.
          description: "The last {{ $value }} windows of {{ $labels.rule_namespace }}/{{ $labels.rule }} gave no rows."
      - alert: SummaryRuleLogFailing
        expr: |
          max by (job, namespace, database) (
            summaryrule_log_failing{$RELEASE} and on (instance) summaryrule_leader{$RELEASE} == 1
          ) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The operator cannot write its log.
          description: "SummaryRuleLog in {{ $labels.database }} cannot be written. The LogFailing condition of its rules says why."
      - alert: SummaryRuleKustoUnavailable
        expr: |
          min by (job, namespace, cluster_url) (
            summaryrule_kusto_available{$RELEASE} and on (instance) summaryrule_leader{$RELEASE} == 1
          ) == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The operator cannot use a Kusto cluster.
          description: "Calls to {{ $labels.cluster_url }} are failing, so none of its rules run."
      - alert: SummaryRuleCrdOutdated
        expr: max by (job, namespace) (summaryrule_crd_outdated{$RELEASE}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The SummaryRule CRD lacks fields that the operator needs.
          description: "{{ $labels.namespace }}/{{ $labels.job }} runs no rule until its own CRD is applied again."
      - alert: SummaryRuleNamespaceUnavailable
        expr: max by (job, namespace, rule_namespace) (summaryrule_namespace_unavailable{$RELEASE}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The operator cannot access one of its namespaces.
          description: "The rules in {{ $labels.rule_namespace }} do not run. The operator's log has the API server's error."
      - alert: SummaryRuleOperatorNoLeader
        expr: absent(summaryrule_leader{$RELEASE}) or max by (job, namespace) (summaryrule_leader{$RELEASE}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No SummaryRules are running.
          description: "No replica of {{ $labels.namespace }}/{{ $labels.job }} leads, or none can be scraped."
