import { HOUR, MINUTE, SECOND } from '../../model/time/duration.ts';
import { API_VERSION, KIND, OPERATOR_NAME, getRuleKey, type RuleObject } from '../../model/api/resource.ts';
import type { Status } from '../../model/api/status.ts';
import { truncateText, getErrorMessage } from '../../model/text.ts';
import type { Observer } from '../observer.ts';
import type { KubeHttp } from '../../kube/http.ts';
import type { Logger } from '../../runtime/logger.ts';
import { type RuleEvent, deriveRuleEvents } from './rule-events.ts';
import { RateLimit } from './rate-limit.ts';

const MAX_MESSAGE_BYTES = 1024;
const MAX_NAME_PREFIX = 200;

/**
 * Reports rule events as Kubernetes Events and log lines. Status holds the same facts, so events over a rate limit are
 * dropped.
 */
export class Events implements Observer {
  readonly #http: KubeHttp;
  readonly #log: Logger;
  readonly #repeats = new RateLimit({ burst: 1, refillMs: HOUR / 2 });
  readonly #perRule = new RateLimit({ burst: 10, refillMs: MINUTE });
  // Stricter than the overall limit, so that one frequent reason cannot suppress the others.
  readonly #perReason = new RateLimit({ burst: 25, refillMs: 10 * SECOND });
  readonly #overall = new RateLimit({ burst: 100, refillMs: SECOND });
  readonly #complaints = new RateLimit({ burst: 1, refillMs: MINUTE });
  readonly #sending = new Set<Promise<unknown>>();
  #dropped = 0;

  constructor(http: KubeHttp, log: Logger) {
    this.#http = http;
    this.#log = log;
  }

  onStatusWritten(object: RuleObject, before: Status, after: Status): void {
    for (const ruleEvent of deriveRuleEvents(before, after)) this.#report(object, ruleEvent);
  }

  onWindowSettled(): void {}

  onCommandLogged(): void {}

  notice(object: RuleObject, reason: string, message: string): void {
    this.#report(object, { type: reason.startsWith('Waiting') ? 'Normal' : 'Warning', reason, message });
  }

  /** Waits for the Events in flight, so that an exit does not lose the last ones. Never rejects. */
  async flush(): Promise<void> {
    await Promise.all(this.#sending);
  }

  #report(object: RuleObject, { type, reason, message: text }: RuleEvent): void {
    const now = performance.now();
    const { uid } = object.metadata;
    const message = truncateText(text, MAX_MESSAGE_BYTES);
    const identity = `${uid} ${reason} ${message}`;
    if (!this.#repeats.isAllowed(identity, now)) return;
    const limits = [
      [this.#perRule, uid],
      [this.#perReason, reason],
      [this.#overall, ''],
    ] as const;
    if (!limits.every(([limit, key]) => limit.isAllowed(key, now))) {
      this.#dropped++;
      this.#logSendFailure('too many Events; status has the facts', { reason, droppedSinceStart: this.#dropped });
      return;
    }
    this.#repeats.recordUse(identity, now);
    for (const [limit, key] of limits) limit.recordUse(key, now);
    this.#log[type === 'Warning' ? 'warn' : 'info'](
      { rule: getRuleKey(object.metadata), reason, detail: message },
      'rule event',
    );
    const sent = this.#send(object, { type, reason, message })
      .catch((error: unknown) => this.#logSendFailure('cannot create an Event', { error: getErrorMessage(error) }))
      .finally(() => this.#sending.delete(sent));
    this.#sending.add(sent);
  }

  #send({ metadata: { namespace, name, uid } }: RuleObject, ruleEvent: RuleEvent): Promise<unknown> {
    const time = new Date().toISOString();
    const body = {
      metadata: { generateName: `${name.slice(0, MAX_NAME_PREFIX).replace(/[.-]+$/, '')}-` },
      involvedObject: { apiVersion: API_VERSION, kind: KIND, namespace, name, uid },
      source: { component: OPERATOR_NAME },
      firstTimestamp: time,
      lastTimestamp: time,
      count: 1,
      ...ruleEvent,
    };
    return this.#http.json('POST', `/api/v1/namespaces/${encodeURIComponent(namespace)}/events`, { body });
  }

  #logSendFailure(message: string, fields: object): void {
    const now = performance.now();
    if (!this.#complaints.isAllowed(message, now)) return;
    this.#complaints.recordUse(message, now);
    this.#log.warn(fields, message);
  }
}
