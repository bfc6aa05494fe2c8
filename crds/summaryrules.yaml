# Generated from src/model by `npm run crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: summaryrules.adx-mon.azure.com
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
                  description: Names of rules in this namespace that must have written a window before it runs here.
                  maxItems: 32
                  type: array
                  items:
                    type: string
                    minLength: 1
                    maxLength: 253
                maxWindowsPerCommand:
                  description: Most windows that catch-up and backfill put into one command, up to 200. Unset or 0 means 200, and 1 turns this off.
                  type: integer
                  minimum: 0
                  maximum: 200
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
                      description: How far back to watch. Unset means 3d.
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
                      description: "With Replace: also replaces windows whose source may have lost rows, and rows under a materialized view."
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
              properties:
                observedGeneration:
                  description: The generation that the conditions describe; -1 until the operator has seen the rule.
                  type: integer
                conditions:
                  description: Ready, Reconciling, Stalled, Backfill, Criteria, BodyMistake, LateRowsUnwatched, TableUnwatched, LogFailing, and those that adx-mon reads.
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                      reason:
                        type: string
                      message:
                        type: string
                      lastTransitionTime:
                        type: string
                        format: date-time
                      observedGeneration:
                        type: integer
                    required:
                      - type
                      - status
                ledger:
                  description: The table that coverage, attempts and failures describe.
                  type: object
                  properties:
                    database:
                      type: string
                    table:
                      type: string
                    liveFrom:
                      description: Live windows are owed from here on.
                      type: string
                      format: date-time
                    scanFrom:
                      description: Set only by 0.1.0, while it read tags.
                      type: string
                      format: date-time
                    writer:
                      description: Names the ledger in tags and in the log. No edit changes it.
                      type: string
                    tableId:
                      description: Kusto's id of the table, which changes if it is dropped.
                      type: string
                    queryHash:
                      description: A digest of the grid and the query, by which a renamed rule finds the ledger.
                      type: string
                    holder:
                      description: The UID of the rule that took the ledger.
                      type: string
                    term:
                      description: Goes up each time that the ledger is taken.
                      type: integer
                      minimum: 0
                    claimedAt:
                      description: When this term began.
                      type: string
                      format: date-time
                    revision:
                      description: Goes up with each write, so that the log shows when a status is behind.
                      type: integer
                      minimum: 0
                    hasStandby:
                      description: A rule in another cluster may take the ledger over.
                      type: boolean
                    openedAt:
                      description: Nothing in the table was written by this ledger before this time.
                      type: string
                      format: date-time
                    earliestLiveFrom:
                      description: liveFrom may move back to here, to meet a backfill or what upstream rules come to cover.
                      type: string
                      format: date-time
                    resumedAt:
                      description: Others may have written windows that ended before this time, so the table is read first.
                      type: string
                      format: date-time
                    droppedAt:
                      description: When a drop of the table was noticed. Earlier counts of rows may be of the old one.
                      type: string
                      format: date-time
                    editedAt:
                      description: When queryHash last changed. Earlier time may have been cut into other windows.
                      type: string
                      format: date-time
                    unknownSince:
                      description: Writes since this time may be missing, until Kusto's record has been read.
                      type: string
                      format: date-time
                    ignoresLateRows:
                      description: lateRows.action was Ignore when the spec was last read.
                      type: boolean
                    watchedThrough:
                      description: Source rows that were ingested before this time have been looked at.
                      type: string
                      format: date-time
                    marks:
                      description: Goes up when a comparison with the table could give another answer.
                      type: integer
                      minimum: 0
                  required:
                    - database
                    - table
                    - liveFrom
                standby:
                  description: The ledger that this rule waits for, and the rule that holds it.
                  type: object
                  properties:
                    writer:
                      type: string
                    holder:
                      type: string
                  required:
                    - writer
                    - holder
                runsOn:
                  description: The rule's Kusto cluster, and the operator's cluster labels.
                  type: object
                  properties:
                    endpoint:
                      type: string
                    labels:
                      type: object
                      additionalProperties:
                        type: string
                  required:
                    - endpoint
                    - labels
                completeThrough:
                  description: No live window before this time is still owed.
                  type: string
                  format: date-time
                coverage:
                  description: Merged, disjoint time ranges known to be written.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                    required:
                      - startTime
                      - endTime
                inherited:
                  description: "Time that others wrote, such as adx-mon: not owed, and not proven."
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                    required:
                      - startTime
                      - endTime
                skipped:
                  description: Time that was passed over, as while the table was disabled. It can be backfilled.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                    required:
                      - startTime
                      - endTime
                stale:
                  description: Written windows that no longer equal the query.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                    required:
                      - startTime
                      - endTime
                staleWindows:
                  description: How many windows are stale.
                  type: integer
                  minimum: 0
                lateBySeconds:
                  description: The longest that late rows came after the end of their window.
                  type: integer
                  minimum: 0
                unchecked:
                  description: Written windows whose source has changed, and that have yet to be compared with the table.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                    required:
                      - startTime
                      - endTime
                repairs:
                  description: Stale time that is about to be replaced.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                      request:
                        description: The id of the recompute request.
                        type: string
                    required:
                      - startTime
                      - endTime
                repairProblem:
                  description: Why the last repair did not succeed.
                  type: object
                  properties:
                    reason:
                      type: string
                    tries:
                      type: integer
                      minimum: 0
                    nextTry:
                      type: string
                      format: date-time
                  required:
                    - reason
                    - tries
                    - nextTry
                changes:
                  description: The latest time that was written again, for dependents to read.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                      sequence:
                        type: integer
                        minimum: 0
                    required:
                      - startTime
                      - endTime
                      - sequence
                seenChanges:
                  description: How far each upstream rule's changes have been read.
                  type: array
                  items:
                    type: object
                    properties:
                      writer:
                        type: string
                      sequence:
                        type: integer
                        minimum: 0
                    required:
                      - writer
                      - sequence
                endedRequests:
                  description: The latest requests that have ended, and so never run again.
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                        description: A digest of the request id.
                      phase:
                        type: string
                    required:
                      - id
                      - phase
                lastRun:
                  description: The latest command that Kusto has reported on.
                  type: object
                  properties:
                    startTime:
                      description: Inclusive.
                      type: string
                      format: date-time
                    endTime:
                      description: Exclusive.
                      type: string
                      format: date-time
                    windows:
                      type: integer
                      minimum: 0
                    rows:
                      type: integer
                      minimum: 0
                    durationMs:
                      type: integer
                      minimum: 0
                    cpuMs:
                      type: integer
                      minimum: 0
                    rowsThrough:
                      description: The end of the latest window that had rows.
                      type: string
                      format: date-time
                  required:
                    - startTime
                    - endTime
                    - windows
                    - rows
                attempts:
                  description: Every unsettled write.
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                        description: Sent to Kusto at the start of the client request id.
                      lane:
                        type: string
                        enum:
                          - live
                          - catch-up
                          - backfill
                      kind:
                        type: string
                        enum:
                          - Append
                          - Replace
                          - Inherited
                          - Lost
                        description: Inherited is a write that adx-mon began. Lost stands for any writes whose claims this status does not hold.
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                      tag:
                        description: Names the writer and the range. An Append carries it as its ingest-by tag.
                        type: string
                      claimedAt:
                        type: string
                        format: date-time
                      sendBy:
                        description: The claimant sends nothing after this time.
                        type: string
                        format: date-time
                      operationId:
                        type: string
                      request:
                        description: The firstGeneration of the backfill request that this belongs to.
                        type: integer
                      tries:
                        description: Earlier failed tries of this backfill window.
                        type: integer
                        minimum: 0
                      windows:
                        description: Windows in the range, if more than one.
                        type: integer
                        minimum: 0
                      repair:
                        description: It mends stale time.
                        type: boolean
                      removes:
                        description: The rows that a Replace was seen to match.
                        type: integer
                        minimum: 0
                      adds:
                        description: The rows that its query gave when it was checked.
                        type: integer
                        minimum: 0
                      unknown:
                        description: Why the outcome cannot be known. The resolve annotation settles it.
                        type: string
                        enum:
                          - PartiallySucceeded
                          - NeverEnded
                          - NoTrace
                          - CannotLookUp
                    required:
                      - id
                      - lane
                      - kind
                      - startTime
                      - endTime
                      - claimedAt
                      - sendBy
                failures:
                  description: Ranges that wait for a retry, with Kusto's reason.
                  type: array
                  items:
                    type: object
                    properties:
                      startTime:
                        description: Inclusive.
                        type: string
                        format: date-time
                      endTime:
                        description: Exclusive.
                        type: string
                        format: date-time
                      lane:
                        type: string
                        enum:
                          - live
                          - backfill
                      reason:
                        type: string
                      tries:
                        type: integer
                        minimum: 0
                        description: Failed tries in a row. 0 means that the range is open for another try at once.
                      nextTry:
                        type: string
                        format: date-time
                    required:
                      - startTime
                      - endTime
                      - lane
                      - reason
                      - tries
                      - nextTry
                backoff:
                  description: Counts live windows that failed in a row. From five on, the whole rule waits for nextTry.
                  type: object
                  properties:
                    failedWindows:
                      type: integer
                      minimum: 0
                    tries:
                      type: integer
                      minimum: 0
                    nextTry:
                      type: string
                      format: date-time
                  required:
                    - failedWindows
                    - tries
                    - nextTry
                columns:
                  description: How the body's result was last matched to the table.
                  type: object
                  properties:
                    generation:
                      type: integer
                    byPosition:
                      description: adx-mon wrote the table, and its columns have yet to be matched.
                      type: boolean
                    renamed:
                      description: Result columns written under an older name.
                      type: array
                      items:
                        type: object
                        properties:
                          from:
                            type: string
                          to:
                            type: string
                        required:
                          - from
                          - to
                    unfilled:
                      description: Table columns that the body no longer produces.
                      type: array
                      items:
                        type: string
                  required:
                    - generation
                backfill:
                  description: Progress of the current request.
                  type: object
                  properties:
                    requestId:
                      type: string
                    phase:
                      description: Pending, Running, Completed or Failed.
                      type: string
                    message:
                      type: string
                    progress:
                      description: Windows completed or skipped, out of the total.
                      type: string
                    observedGeneration:
                      description: The generation that the request is pinned to.
                      type: integer
                    firstGeneration:
                      description: Tells this request from earlier ones. It is at least the generation at which the request began.
                      type: integer
                    specHash:
                      description: A digest of the fields that decide which rows are written.
                      type: string
                    onExisting:
                      type: string
                      enum:
                        - Skip
                        - Append
                        - Replace
                    startedAt:
                      type: string
                      format: date-time
                    nextWindowStart:
                      description: The first window not yet submitted or skipped.
                      nullable: true
                      type: string
                    totalWindows:
                      type: integer
                      minimum: 0
                    submittedWindows:
                      description: Retries included.
                      type: integer
                      minimum: 0
                    completedWindows:
                      type: integer
                      minimum: 0
                    skippedWindows:
                      type: integer
                      minimum: 0
                    retriedWindows:
                      type: integer
                      minimum: 0
                    keptWindows:
                      description: Windows whose old rows Replace kept, because their source may have lost rows.
                      type: integer
                      minimum: 0
                    keptRanges:
                      description: The first ranges of keptWindows.
                      type: array
                      items:
                        type: object
                        properties:
                          startTime:
                            description: Inclusive.
                            type: string
                            format: date-time
                          endTime:
                            description: Exclusive.
                            type: string
                            format: date-time
                        required:
                          - startTime
                          - endTime
                    occupiedWindows:
                      description: Those of skippedWindows that hold rows which no ledger explains.
                      type: integer
                      minimum: 0
                    failedWindows:
                      description: Windows that Kusto refused for good.
                      type: integer
                      minimum: 0
                    failedRanges:
                      description: The first ranges of failedWindows.
                      type: array
                      items:
                        type: object
                        properties:
                          startTime:
                            description: Inclusive.
                            type: string
                            format: date-time
                          endTime:
                            description: Exclusive.
                            type: string
                            format: date-time
                        required:
                          - startTime
                          - endTime
                    failure:
                      description: Kusto's reason for the first of failedWindows.
                      type: string
                    waitingFor:
                      description: What holds the request up.
                      type: string
                    warning:
                      type: string
                    ending:
                      description: The phase to report once the log holds the end of the request.
                      type: string
                      enum:
                        - Completed
                        - Failed
                    estimatedCompletionTime:
                      type: string
                      format: date-time
                    activeOperations:
                      description: Unsettled commands of this request. The id is empty until it has been saved, and while a retry waits.
                      type: array
                      items:
                        type: object
                        properties:
                          operationId:
                            type: string
                          startTime:
                            nullable: true
                            type: string
                          endTime:
                            nullable: true
                            type: string
                        required:
                          - startTime
                          - endTime
              description: Which windows are written, and what the rule is waiting for.
              default:
                observedGeneration: -1
              x-kubernetes-map-type: atomic
