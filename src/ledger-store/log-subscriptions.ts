import type { LedgerEntry, LogTopic } from '../model/ledger/log.ts';

interface Subscription {
  topic: LogTopic;
  /** By the monotonic clock. */
  expiresAt: number;
  /** Its existing entries have been read, so later syncs read only new ones. */
  isLoaded: boolean;
  /** A load is due or running. It does not expire until then, since the end of the load wakes the rule. */
  awaitsLoad: boolean;
}

const getKey = ({ table, writer = '', queryHash = '' }: LogTopic): string => `${writer}/${queryHash}/${table}`;

/** The topics that this process reads from one database's log. A subscription expires unless it is renewed. */
export class LogSubscriptions {
  readonly #subscriptions = new Map<string, Subscription>();

  /** Adds or renews a subscription, and returns whether the topic is loaded. */
  subscribe(topic: LogTopic, expiresAt: number): boolean {
    const subscription = this.#subscriptions.getOrInsert(getKey(topic), {
      topic,
      expiresAt,
      isLoaded: false,
      awaitsLoad: true,
    });
    subscription.expiresAt = expiresAt;
    subscription.isLoaded ||= this.isLoaded({ table: topic.table });
    return subscription.isLoaded;
  }

  isLoaded(topic: LogTopic): boolean {
    return this.#subscriptions.get(getKey(topic))?.isLoaded ?? false;
  }

  includes({ table, writer, queryHash }: Pick<LedgerEntry, 'table' | 'writer' | 'queryHash'>): boolean {
    return [{ table, writer }, { table, queryHash }, { table }].some((topic) => this.#subscriptions.has(getKey(topic)));
  }

  listTopics(): LogTopic[] {
    return Array.from(this.#subscriptions.values(), ({ topic }) => topic);
  }

  isWaitingFor(topic: LogTopic): boolean {
    return this.#subscriptions.get(getKey(topic))?.isLoaded === false;
  }

  listUnloadedTopics(): LogTopic[] {
    return [...this.#subscriptions.values()].flatMap(({ topic, isLoaded }) => (isLoaded ? [] : topic));
  }

  /** Marks `topics` as loaded if `read` succeeds. They do not expire while it runs. */
  async load(topics: readonly LogTopic[], read: () => Promise<void>): Promise<void> {
    const subscriptions = topics.flatMap((topic) => this.#subscriptions.get(getKey(topic)) ?? []);
    for (const subscription of subscriptions) subscription.awaitsLoad = true;
    try {
      await read();
      for (const subscription of subscriptions) subscription.isLoaded = true;
    } finally {
      for (const subscription of subscriptions) subscription.awaitsLoad = false;
    }
  }

  removeExpired(now: number): void {
    for (const [key, { expiresAt, isLoaded, awaitsLoad }] of this.#subscriptions)
      if (expiresAt < now && (isLoaded || !awaitsLoad)) this.#subscriptions.delete(key);
  }
}
