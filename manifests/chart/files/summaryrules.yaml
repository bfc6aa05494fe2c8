# Generated from src/model by `npm run crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: summaryrules.adx-mon.azure.com
  annotations:
    adx-mon.azure.com/operator-version: 0.3.0
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: adx-mon.azure.com
  scope: Namespaced
  names:
    kind: SummaryRule
    listKind: SummaryRuleList
    plural: summaryrules
    singular: summaryrule
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: Table
          type: string
          jsonPath: .spec.table
        - name: Interval
          type: string
          jsonPath: .spec.interval
        - name: Complete through
          type: string
          jsonPath: .status.completeThrough
        - name: Stale
          type: integer
          jsonPath: .status.staleWindows
        - name: Outdated
          type: integer
          jsonPath: .status.outdatedWindows
        - name: History
          type: string
          jsonPath: .status.history.progress
        - name: Backfill
          type: string
          jsonPath: .status.backfill.progress
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].message
          priority: 1
      schema:
        openAPIV3Schema:
          type: object
          description: A KQL query that runs once per time window on Azure Data Explorer and appends its result to a table.
          required:
            - spec
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              properties:
                database:
                  type: string
                  maxLength: 1024
                  description: The Kusto database that the body reads and that holds the table.
                  x-kubernetes-validations:
                    - rule: self.matches('[^[:space:]]')
                      message: must not be blank
                table:
                  type: string
                  maxLength: 1024
                  description: The table that receives the rows. It is created if absent.
                  x-kubernetes-validations:
                    - rule: self.matches('[^[:space:]]')
                      message: must not be blank
                    - rule: "!self.matches(r'^[^[:alnum:]_]*SummaryRuleLog[^[:alnum:]_]*$')"
                      message: must not be SummaryRuleLog, which is the operator's own
                body:
                  type: string
                  maxLength: 131072
                  description: The KQL query for one window. Filter with `between (_startTime .. _endTime)`. Each cluster label is a variable, such as _region.
                  x-kubernetes-validations:
                    - rule: self.matches('[^[:space:]]')
                      message: must not be blank
                    - rule: "!self.matches(r'^(\\s|\\x{FEFF}|//[^\\n]*\\n)*[.]')"
                      message: must be a query, not a management command
                interval:
                  type: string
                  maxLength: 64
                  description: The length of a window, such as 90s, 1h30m, 1d, 1w or 1mo.
                  x-kubernetes-validations:
                    - rule: "self.matches('^[1-9][0-9]?mo$') || self.matches('^[+]?(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h|d|w))+)$') && (self.matches('[dw]') ? self.matches('[1-9]') : duration(self) >= duration('1s') && (timestamp(0) + duration(self)).getMilliseconds() == 0)"
                      message: must be a duration of whole seconds, at least 1s, such as 90s, 1h30m or 1d, or months, such as 1mo
                timeZone:
                  type: string
                  maxLength: 64
                  description: The IANA time zone whose clocks the windows follow. Unset means UTC.
                  x-kubernetes-validations:
                    - rule: self == '' || self.matches('^(UTC|[A-Z][A-Za-z]+(/[A-Z][A-Za-z0-9_+-]*){1,2})$') && timestamp(0).getHours(self) >= 0
                      message: must be a known IANA time zone, such as Europe/Oslo or UTC
                offset:
                  type: string
                  maxLength: 64
                  description: Moves every window, such as by -1d for weeks that start on Sunday, or by 1mo for fiscal quarters.
                  x-kubernetes-validations:
                    - rule: self == '' || self.matches('^[-+]?(0|[1-9][0-9]?mo|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h|d|w))+)$') && (self.matches('[dwo]') || (timestamp(0) + duration(self)).getMilliseconds() == 0)
                      message: must be a duration of whole seconds or months, such as 6h, -1d or 1mo
                ingestionDelay:
                  type: string
                  maxLength: 64
                  description: How long after its end a window waits for late rows. Unset means 5m.
                  x-kubernetes-validations:
                    - rule: "self == '' || self.matches('^[+]?(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h|d|w))+)$') && (self.matches('[dw]') ? true : duration(self) >= duration('0s') && (timestamp(0) + duration(self)).getMilliseconds() == 0)"
                      message: must be a duration of whole seconds, such as 0s, 90s or 10m
                criteria:
                  description: Label names and values. The rule runs if any one pair matches the operator's cluster labels, ignoring case.
                  type: object
                  additionalProperties:
                    type: array
                    items:
                      type: string
                criteriaExpression:
                  description: A CEL expression over the operator's cluster labels. With criteria, both must hold.
                  type: string
                  maxLength: 8192
                name:
                  description: Accepted and ignored.
                  type: string
                suspend:
                  description: Starts no new window. Running ones finish, and the rule catches up when resumed.
                  type: boolean
                dependsOn:
                  description: Rules, as name or namespace/name, that must have written the input of a window before it runs here.
                  maxItems: 32
                  type: array
                  items:
                    type: string
                    minLength: 1
                    maxLength: 317
                maxWindowsPerCommand:
                  description: Most windows in one command. Unset or 0 leaves the size to the operator, and 1 turns batching off. Without a range scan, a command holds at most 200.
                  type: integer
                  minimum: 0
                  maximum: 10000000
                replaceWhere:
                  description: A KQL predicate that picks this rule's rows for one window in the table. Unset, the operator tries the time column and any label columns.
                  type: string
                  maxLength: 8192
                lateRows:
                  type: object
                  properties:
                    action:
                      description: Report (the default) lists windows that no longer equal the query. Repair also replaces them. Ignore does not look.
                      type: string
                      enum:
                        - Report
                        - Repair
                        - Ignore
                    within:
                      type: string
                      maxLength: 64
                      description: How far back to watch. Unset, all written time is watched, and windows of the last 3d are repaired.
                      x-kubernetes-validations:
                        - rule: "self.matches('^[+]?(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h|d|w))+)$') && (self.matches('[dw]') ? self.matches('[1-9]') : duration(self) >= duration('1s') && (timestamp(0) + duration(self)).getMilliseconds() == 0)"
                          message: must be a duration of whole seconds, at least 1s, such as 12h or 3d
                    sources:
                      description: The tables to watch, if the body does not show them.
                      maxItems: 16
                      type: array
                      items:
                        type: object
                        properties:
                          table:
                            type: string
                            minLength: 1
                            maxLength: 1024
                          timeColumn:
                            type: string
                            minLength: 1
                            maxLength: 1024
                        required:
                          - table
                          - timeColumn
                  description: What to do about source rows that arrive after their window has run.
                history:
                  type: object
                  properties:
                    from:
                      type: string
                      description: Every window from this time on is written. It is moved forward to the rule's grid.
                      format: date-time
                    onChange:
                      description: Keep (the default) leaves written windows as they are. Rewrite replaces them after an edit, and when an upstream rule rewrites their input.
                      type: string
                      enum:
                        - Keep
                        - Rewrite
                    revision:
                      description: Part of the version. Raise it when a lookup table or a stored function has changed.
                      type: integer
                      minimum: 0
                    maxInFlight:
                      description: Most commands that fill history at once, up to 20. Unset or 0 means 1.
                      type: integer
                      minimum: 0
                      maximum: 20
                  required:
                    - from
                  description: "A standing goal: the table holds every window from a given time on."
                backfill:
                  type: object
                  properties:
                    requestId:
                      type: string
                      minLength: 1
                      maxLength: 253
                      description: Names this request. The same id resumes; a new id starts afresh.
                    startTime:
                      type: string
                      description: Start of the range, inclusive. It must lie on the rule's grid.
                      format: date-time
                    endTime:
                      type: string
                      description: End of the range, exclusive. It must lie on the rule's grid.
                      format: date-time
                    maxInFlight:
                      description: Most commands running at once, up to 20. Unset or 0 means 1.
                      type: integer
                      minimum: 0
                      maximum: 20
                    onExisting:
                      description: "What to do with windows already written: Skip them (the default), Append to them, or Replace their rows."
                      type: string
                      enum:
                        - Skip
                        - Append
                        - Replace
                    replaceWhere:
                      description: "With Replace: takes the place of spec.replaceWhere for this request."
                      type: string
                      maxLength: 8192
                    acceptLoss:
                      description: Also writes windows whose source may have lost rows. With Replace, also replaces rows under a materialized view, and rows that this rule did not write.
                      type: boolean
                    backdate:
                      description: Sets each extent's creation time to its window's start, so that retention and caching treat old summaries as old.
                      type: boolean
                  required:
                    - requestId
                    - startTime
                    - endTime
                  description: Runs the rule over a range of history. Removing the block cancels the request.
                  x-kubernetes-validations:
                    - rule: (has(self.onExisting) && self.onExisting == 'Replace') || !has(self.replaceWhere) || self.replaceWhere == ''
                      message: "is allowed only with onExisting: Replace"
                      fieldPath: .replaceWhere
                    - rule: "!(has(self.onExisting) && self.onExisting == 'Replace' && has(self.backdate) && self.backdate)"
                      message: "cannot be used with onExisting: Replace, because .update cannot set a creation time"
                      fieldPath: .backdate
              required:
                - database
                - table
                - body
                - interval
              description: What to compute, how often, and where to put it.
              x-kubernetes-validations:
                - rule: "!has(self.offset) || (self.interval.endsWith('mo') ? !self.offset.matches('^[-+]?0*(2[89]|[3-9][0-9]|[1-9][0-9]{2,})d') : !self.offset.endsWith('mo'))"
                  message: must be months or under 28d if the interval is months, and a duration if it is not
                  fieldPath: .offset
            status:
              type: object
              description: |-
                Which windows are written, and what the rule is waiting for. A range includes its startTime, and not its endTime.

                observedGeneration: The generation that the conditions describe; -1 until the operator has seen the rule.
                conditions: Ready, Reconciling, Stalled, Backfill, History, Criteria, BodyMistake, LateRowsUnwatched, SourceExpired, TableUnwatched, LogFailing, SpecRecorded, and those that adx-mon reads.
                ledger: The table that coverage, attempts and failures describe.
                ledger.liveFrom: The start of the range that live windows must cover.
                ledger.phase: Acquiring claims a new term in the log. Fencing waits for the commands of earlier terms to end.
                ledger.termCause: Why the current term began or, while Acquiring, why a new term is required.
                ledger.writer: Names the ledger in tags and in the log. No edit changes it.
                ledger.mergedInto: The writer of the ledger that continues this one, once it is released.
                ledger.mergedWriters: The writers of the ledgers that this one continues.
                ledger.version: The current version. It wrote all coverage that status.versions does not list.
                ledger.version.id: A digest of specId and functions.
                ledger.version.specId: A digest of the grid, the query and history.revision.
                ledger.version.functions: A digest of the stored functions that the body calls.
                ledger.version.selector: The columns that find one window's rows. Absent if only a replaceWhere can.
                ledger.version.since: Commands before this time may be of another version.
                ledger.firstSpecId: The specId of the first version, which adx-mon may have run too.
                ledger.inheritedGrid: The grid of inherited time, once the interval has been edited.
                ledger.wasEdited: The spec has had more than one version.
                ledger.sources: For each source table, digests of its name and of Kusto's id.
                ledger.delayMs: The ingestionDelay when the spec was last read.
                ledger.earlierDelay: The shortest ingestionDelay with which the time before an edit may have been written.
                ledger.tableId: Kusto's id of the table, which changes if it is dropped.
                ledger.queryHash: A digest of the grid and the query, by which a renamed rule finds the ledger.
                ledger.holder: The UID of the rule that acquired the ledger.
                ledger.term: Incremented each time that the ledger is acquired.
                ledger.claimedAt: When this term began.
                ledger.revision: Incremented on each write, so that the log shows when a status is behind.
                ledger.hasStandby: A rule in another cluster may take the ledger over.
                ledger.openedAt: Nothing in the table was written by this ledger before this time.
                ledger.earliestLiveFrom: liveFrom may move back to this time, to join a backfill or new coverage of upstream rules.
                ledger.probeBefore: When the term became Active, or the query was last edited. Windows that start earlier are probed first.
                ledger.droppedAt: When a drop of the table was detected. Earlier row counts may refer to the dropped table.
                ledger.unknownSince: Writes since this time may be missing, until Kusto's record has been read.
                ledger.ignoresLateRows: lateRows.action was Ignore when the spec was last read.
                ledger.watchedThrough: Source rows that were ingested before this time have been checked.
                ledger.lateRowsCursor: How far the result of one late-row check has been queued, if it did not fit unchecked.
                ledger.failedCommands: Incremented when a command fails, after which the table is probed again.
                ledger.marks: Incremented when the result of a comparison has been applied.
                standby: The ledger that this rule waits for, and the rule that holds it.
                standby.answer: The ledger annotation when the rule last joined this ledger.
                runsOn: The rule's Kusto cluster, and the operator's cluster labels.
                completeThrough: No live window before this time is pending.
                coverage: Merged, disjoint time ranges known to be written.
                inherited: Ranges from other writers, such as adx-mon: not pending, and not verified.
                skipped: Ranges that were skipped, as while the table was disabled. They can be backfilled.
                expired: Skipped ranges that were past their source's retention.
                versions: The ranges of each earlier version. An entry with no id is of an unknown version.
                versions[].id: A digest of specId and functions.
                versions[].specId: A digest of the grid, the query and history.revision.
                versions[].functions: A digest of the stored functions that the body calls.
                versions[].selector: The columns that find one window's rows. Absent if only a replaceWhere can.
                versions[].mayBeCurrent: The version is unknown, and the rule has not changed since.
                versions[].watchedThrough: Later rows were compared under another version. A revert checks them again.
                outdated: Ranges that an earlier version wrote. That is normal after an edit.
                outdatedWindows: How many windows are outdated.
                recreatedSource: The time whose rows, if any, were computed from a source table that has since been dropped.
                stale: Written windows that no longer equal the query.
                staleWindows: How many windows are stale.
                lateBySeconds: The maximum delay of late rows after the end of their window.
                unchecked: Written windows whose source has changed, and that have yet to be compared with the table.
                recheck: Unchecked ranges that changed again, possibly during their comparison.
                repairs: Stale ranges that are about to be replaced.
                repairs[].request: The id of the recompute request.
                repairProblem: Why the last repair did not succeed.
                upstreams: The rules that this rule waits for.
                upstreams[].rule: As namespace/name.
                upstreams[].isInferred: It writes a table that the body reads, and is not in dependsOn.
                upstreams[].beforeMs: How far before its start a window reads that table.
                upstreams[].afterMs: How far after its end.
                blockedBy: The rule at the root of the chain, while a window waits for its input.
                pendingInput: Written windows whose input a rule up the chain has yet to rewrite, and the first such rule.
                staleInput: Written windows whose input is stale in a rule up the chain, and the first such rule.
                changes: The latest rewritten ranges, for dependents to read.
                changedInputs: Written windows whose input an upstream rule has since rewritten.
                seenChanges: How far each upstream rule's changes have been read.
                endedRequests: The latest requests that have ended, and so never run again.
                endedRequests[].id: A digest of the request id.
                lastRun: The latest command that Kusto has reported on.
                lastRun.rowsThrough: The end of the latest window that had rows.
                attempts: Every unsettled write.
                attempts[].id: Sent to Kusto at the start of the client request id.
                attempts[].kind: Inherited is a write that adx-mon began. Lost stands for any writes whose claims this status does not hold.
                attempts[].tag: Names the writer and the range. An Append carries it as its ingest-by tag.
                attempts[].sendBy: The claimant sends nothing after this time.
                attempts[].request: The firstGeneration of the backfill request that this belongs to.
                attempts[].tries: Earlier failed attempts of this backfill window.
                attempts[].windows: Windows in the range, if more than one.
                attempts[].repair: The attempt repairs a stale range.
                attempts[].version: The id of the version that the attempt writes.
                attempts[].hasOldInput: Since it was claimed, its input was rewritten or a recompute of its range was accepted.
                attempts[].indivisible: Its windows replace one window of an earlier grid, so it is never split.
                attempts[].removes: The number of rows that a Replace matched when it was checked.
                attempts[].adds: The number of rows that its query returned when it was checked.
                attempts[].unknown: Why the outcome cannot be known. The resolve annotation settles it.
                failures: Ranges that wait for a retry, with Kusto's reason.
                failures[].tries: Consecutive failures. 0 means that the range can be retried immediately.
                backoff: Counts consecutive failures of live windows. From five on, the whole rule waits for nextTry.
                columns: How the body's result was last matched to the table.
                columns.byPosition: adx-mon wrote the table, and its columns have yet to be matched.
                columns.renamed: Result columns written under an older name.
                columns.unfilled: Table columns that the body no longer produces.
                history: Progress towards spec.history.
                history.progress: How many windows are left to fill or rewrite, or Complete.
                history.pendingWindows: That number.
                history.from: spec.history.from, on the rule's grid.
                history.goalId: A digest of the fields of the spec that done and failed apply to.
                history.done: Ranges that a run has processed, but had to leave as they were.
                history.failed: Ranges whose run failed, with the latest reason.
                history.serial: Identifies the latest run in attempts. It is negative.
                history.range: The range of the current run.
                history.run: The backfill that works on the goal now, with the fields of status.backfill.
                backfill: Progress of the current request.
                backfill.phase: Pending, Running, Completed or Failed.
                backfill.progress: Windows completed or skipped, out of the total.
                backfill.observedGeneration: The generation that the request is pinned to.
                backfill.firstGeneration: Distinguishes this request from earlier ones. It is at least the generation at which the request began.
                backfill.specHash: A digest of the fields that decide which rows are written.
                backfill.nextWindowStart: The first window not yet submitted or skipped.
                backfill.submittedWindows: Retries included.
                backfill.keptWindows: Windows whose old rows Replace kept, because their source may have lost rows.
                backfill.keptRanges: The first ranges of keptWindows.
                backfill.occupiedWindows: Those of skippedWindows that contain rows which no ledger accounts for.
                backfill.expiredWindows: Those of skippedWindows that are past their source's retention.
                backfill.widenedRange: The range of a Replace, widened to the edges of earlier grids.
                backfill.failedWindows: Windows that failed with a permanent Kusto error.
                backfill.failedRanges: The first ranges of failedWindows.
                backfill.latestFailedRanges: The last ranges of failedWindows, while the request runs.
                backfill.failure: Kusto's reason for the first of failedWindows.
                backfill.waitingFor: What blocks the request.
                backfill.ending: The phase to report once the log holds the end of the request.
                backfill.activeOperations: Unsettled commands of this request. The id is empty until it has been saved, and while a retry waits.
              x-kubernetes-preserve-unknown-fields: true
              default:
                observedGeneration: -1
              x-kubernetes-map-type: atomic
