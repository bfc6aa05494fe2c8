import type { StatusReason } from '../../model/api/reasons.ts';
import { isSameData } from '../../model/same-data.ts';
import { type Rule, type Target, getTargetKey } from '../../model/api/rule.ts';
import type { Upstream } from '../../model/ledger/upstream.ts';
import {
  findUpstreams,
  listDeclaredUpstreams,
  type Peer,
  type RuleDirectory,
} from '../../plan/dependencies/dependencies.ts';

export interface Related {
  readonly key: string;
  readonly uid: string | undefined;
  readonly isOwned: boolean;
  getPeer(): Peer | undefined;
  wake(priority: 'urgent'): void;
}

/** A bidirectional index of rules and the keys that they subscribe to. */
class Subscriptions {
  readonly #keysOf = new Map<Related, readonly string[]>();
  readonly #byKey = new Map<string, Set<Related>>();

  getSubscribers(key: string): Related[] {
    return [...(this.#byKey.get(key) ?? [])];
  }

  getKeys(rule: Related): readonly string[] {
    return this.#keysOf.get(rule) ?? [];
  }

  /** The other rules that subscribe to a key of `rule`. */
  listPeers(rule: Related): Related[] {
    return this.getKeys(rule).flatMap((key) => this.getSubscribers(key).filter((other) => other !== rule));
  }

  set(rule: Related, keys: readonly string[]): void {
    for (const key of this.getKeys(rule)) {
      this.#byKey.get(key)?.delete(rule);
      if (this.#byKey.get(key)?.size === 0) this.#byKey.delete(key);
    }
    if (keys.length === 0) this.#keysOf.delete(rule);
    else this.#keysOf.set(rule, keys);
    for (const key of keys) this.#byKey.getOrInsertComputed(key, () => new Set()).add(rule);
  }
}

const getQueryKey = (rule: Rule): string => `${getTargetKey(rule)}/${rule.queryHash}`;

/** Tracks relations between rules: dependencies, identical queries, and concurrent replaces in one table. */
export class Relations {
  readonly #find: (key: string) => Related | undefined;
  readonly #dependents = new Subscriptions();
  readonly #byQuery = new Subscriptions();
  /** By table, the rules that name it, whoever runs them. */
  readonly #byTable = new Subscriptions();
  readonly #replacing = new Subscriptions();
  readonly #waitingToReplace = new Subscriptions();
  /** By table, the rules that write it and those that read it. */
  readonly #writers = new Subscriptions();
  readonly #readers = new Subscriptions();
  /** The rule for which each dependent was last subscribed. */
  readonly #subscribed = new WeakMap<Related, Rule | undefined>();
  readonly #directory: RuleDirectory = {
    getPeer: (key) => this.#find(key)?.getPeer(),
    listWriters: (target) =>
      this.#writers
        .getSubscribers(getTargetKey(target))
        .map(({ key }) => key)
        .sort(),
  };

  constructor(find: (key: string) => Related | undefined) {
    this.#find = find;
  }

  /** Also subscribes `dependent` to its upstream rules. An upstream cycle propagates to it through their statuses. */
  getUpstreams(dependent: Related, rule: Rule | undefined): Upstream[] | StatusReason {
    if (this.#subscribed.get(dependent) !== rule) {
      this.#subscribed.set(dependent, rule);
      this.#dependents.set(dependent, rule ? listDeclaredUpstreams(rule) : []);
      const [before, after] = [this.#readers.getKeys(dependent), rule?.reads.tables.map(getTargetKey) ?? []];
      // A stored function can change what a rule reads, with no change of its spec.
      if (before.length > 0 && !isSameData(before, after)) this.onSpecChanged();
      this.#readers.set(dependent, after);
    }
    // The cache lets a long chain be traversed once, and not for each of its rules.
    this.#directory.acyclic ??= { declared: new Set(), all: new Set() };
    return rule ? findUpstreams(rule, this.#directory) : [];
  }

  hasDependents(subject: Related): boolean {
    return this.#listDependents(subject).length > 0;
  }

  onSpecChanged(): void {
    this.#directory.acyclic = undefined;
  }

  onRuleChanged(subject: Related): void {
    for (const dependent of this.#listDependents(subject)) dependent.wake('urgent');
  }

  #listDependents(subject: Related): Related[] {
    const readers = this.#writers.getKeys(subject).flatMap((table) => this.#readers.getSubscribers(table));
    return [...this.#dependents.getSubscribers(subject.key), ...readers.filter((reader) => reader !== subject)];
  }

  /** `target` is undefined if `subject` is suspended, or this operator neither runs it nor is about to. */
  setWrittenTable(subject: Related, target: Target | undefined): void {
    const [[before], after] = [this.#writers.getKeys(subject), target && getTargetKey(target)];
    if (before === after) return;
    this.onRuleChanged(subject);
    this.onSpecChanged();
    this.#writers.set(subject, after === undefined ? [] : [after]);
  }

  /** `rule` is undefined if this operator does not run `subject`. */
  setQuery(subject: Related, rule: Rule | undefined): void {
    const [[before], after] = [this.#byQuery.getKeys(subject), rule && getQueryKey(rule)];
    if (before === after) return;
    this.#byQuery.set(subject, after === undefined ? [] : [after]);
    // These may have been waiting for the ledger of `subject`.
    if (before !== undefined) for (const other of this.#byQuery.getSubscribers(before)) other.wake('urgent');
  }

  /** The UIDs of the other rules that have the table and the query of `subject`. */
  listSameQueryUids(subject: Related): string[] {
    return this.#byQuery.listPeers(subject).flatMap(({ uid }) => uid ?? []);
  }

  /** The writer ids of the ledgers of `target` that those rules have in their statuses. */
  listSameQueryWriters(subject: Related, target: Target): string[] {
    return this.#byQuery.listPeers(subject).flatMap((other) => {
      const { ledger, standby } = other.getPeer()?.status ?? {};
      return !standby && ledger?.writer && getTargetKey(ledger) === getTargetKey(target) ? ledger.writer : [];
    });
  }

  /** `target` is the table in which `subject` may have rows, even if it is suspended or adx-mon runs it. */
  setTargetTable(subject: Related, target: Target | undefined): void {
    this.#byTable.set(subject, target ? [getTargetKey(target)] : []);
  }

  /** The other rules that have the table of `subject` and are not among `listSameQueryUids`. */
  listSameTableRules(subject: Related): Related[] {
    const sameQuery = new Set(this.#byQuery.listPeers(subject));
    return this.#byTable.listPeers(subject).filter((other) => !sameQuery.has(other));
  }

  /** Another rule that is replacing rows in `target`. The caller is requeued when it finishes. */
  findReplacer(asker: Related, target: Target | undefined): string | undefined {
    const other = target && this.#replacing.getSubscribers(getTargetKey(target)).find((replacer) => replacer !== asker);
    this.#waitingToReplace.set(asker, other ? [getTargetKey(target)] : []);
    return other?.key;
  }

  setReplacing(rule: Related, target: Target | undefined): void {
    const [before] = this.#replacing.getKeys(rule);
    this.#replacing.set(rule, target ? [getTargetKey(target)] : []);
    if (before !== undefined && !target)
      for (const waiter of this.#waitingToReplace.getSubscribers(before)) waiter.wake('urgent');
  }

  removeRule(rule: Related): void {
    this.getUpstreams(rule, undefined);
    this.findReplacer(rule, undefined);
    this.setReplacing(rule, undefined);
    this.setQuery(rule, undefined);
    this.setTargetTable(rule, undefined);
    this.setWrittenTable(rule, undefined);
  }
}
