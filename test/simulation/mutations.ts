import { registerHooks } from 'node:module';

/** The guards that can be cut out of the source as it loads, to show that the simulation notices. */
const MUTATIONS: Record<
  string,
  { file: string; code: string; instead: string; symptom?: string; needsRewrites?: true; needsHistory?: true }
> = {
  wait: {
    file: '/src/executor/attempt/resolve-attempt.ts',
    code: "if (!settleTimePassed) return { state: 'unsettled' };",
    instead: '',
  },
  tag: {
    file: '/src/plan/writes/claim.ts',
    code: "kind: 'Append', tag,",
    instead: "kind: 'Append', tag: `${tag}-${input.nonce}`,",
    symptom: 'which is not written',
  },
  // Dependents stall for as long as their upstream rule has a backfill block.
  dependents: {
    file: '/src/plan/dependencies/dependencies.ts',
    code: 'ready: subtractRanges(written,',
    instead: 'ready: rule?.backfill ? [] : subtractRanges(written,',
    symptom: 'has a hole',
  },
  'history-from': {
    file: '/src/plan/history/goal.ts',
    code: 'rewrites ? [{ startTime: history.from,',
    instead: 'rewrites ? [{ startTime: -Infinity,',
    symptom: 'before history.from',
    needsHistory: true,
  },
  'changed-inputs': {
    file: '/src/plan/history/goal.ts',
    code: 'intersectRanges(status.changedInputs,',
    instead: 'intersectRanges([],',
    symptom: 'History is True',
    needsHistory: true,
  },
  'pending-rewrites': {
    file: '/src/plan/dependencies/dependencies.ts',
    code: 'const changing = mergeRanges(rewriting?.ranges ?? [],',
    instead: 'const changing = mergeRanges(',
    symptom: 'had yet to rewrite',
    needsHistory: true,
  },
  'predicate-checks': {
    file: '/src/plan/rewrite/decide-rewrite.ts',
    code: 'const problem = findAccountingProblem(',
    instead: 'const problem = void findAccountingProblem(',
    symptom: 'deleted',
  },
  'old-selectors': {
    file: '/src/plan/rewrite/scope.ts',
    code: 'if (version.selector &&',
    instead: 'if (false &&',
    symptom: 'with no cause for a refusal',
    needsRewrites: true,
  },
  widening: {
    file: '/src/plan/rewrite/scope.ts',
    code: 'if (!first && !last) break;',
    instead: 'break;',
    symptom: 'deleted the row of another window',
    needsRewrites: true,
  },
  'exact-count': {
    file: '/src/plan/rewrite/decide-rewrite.ts',
    code: 'isAutomatic(mode) ? findCountMismatch(unit, facts) : undefined',
    instead: 'undefined',
    symptom: 'restored purged rows',
    needsRewrites: true,
  },
  'same-version': {
    file: '/src/plan/rewrite/scope.ts',
    code: 'const [foreign] = isAutomatic(mode)',
    instead: 'const [foreign] = false',
    symptom: 'changed the version',
    needsRewrites: true,
  },
  'recreated-source': {
    file: '/src/plan/rewrite/record-version.ts',
    code: 'const recreatedSource = isRecreated',
    instead: 'const recreatedSource = false',
    symptom: 'from a re-created source',
    needsRewrites: true,
  },
  'log-ahead': {
    file: '/src/plan/ownership/ledger-phase.ts',
    code: "if (!isHeld(status, input)) return 'LogAhead';",
    instead: '',
  },
  'live-probe': { file: '/src/plan/writes/probe.ts', code: 'if (!range || (isNew', instead: 'if (true || (isNew' },
  'merge-duplicates': {
    file: '/src/plan/ownership/choose-ledger.ts',
    code: 'if (!current || !isDuplicate(current)) return [];',
    instead: 'return [];',
  },
  'paused-standby': {
    file: '/src/plan/ownership/hold-ledger.ts',
    code: "import { findPauseReason } from '../preconditions.ts';",
    instead: 'const findPauseReason = () => undefined;',
    symptom: 'has a hole',
  },
};

export const GUARDS = ['precondition', ...Object.keys(MUTATIONS)];

/** Call before the controller is imported. The precondition is the API server's to enforce, so it is dropped there instead. */
export function applyMutation(guard: string): void {
  const cut = MUTATIONS[guard];
  if (!cut) return;
  registerHooks({
    load(url, context, next) {
      const loaded = next(url, context);
      if (!url.endsWith(cut.file)) return loaded;
      const source = Buffer.from(loaded.source as Uint8Array).toString();
      if (!source.includes(cut.code)) throw new Error(`${cut.file} no longer holds: ${cut.code}`);
      return { ...loaded, source: source.replace(cut.code, cut.instead) };
    },
  });
}

/** Whether the guard is tested on the rewrite seeds alone, because other seeds seldom reach it. */
export function needsRewriteSeeds(guard: string): boolean {
  return MUTATIONS[guard]?.needsRewrites === true;
}

export function needsHistorySeeds(guard: string): boolean {
  return MUTATIONS[guard]?.needsHistory === true;
}

/** What a checker must report once the guard is out. */
export function getExpectedSymptom(guard: string): string {
  return MUTATIONS[guard]?.symptom ?? 'duplicate';
}
