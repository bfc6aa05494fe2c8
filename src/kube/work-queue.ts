import { RankQueue } from '../runtime/rank-queue.ts';

/**
 * `urgent` work starts a window, `retry` work starts one that will probably fail, and `background` work only reports.
 */
export type Priority = 'urgent' | 'normal' | 'retry' | 'background';
const RANK: Record<Priority, number> = { urgent: 0, normal: 1, retry: 2, background: 3 };

export interface Task {
  run(): Promise<void>;
}

/** One entry per task, at the highest priority requested. A task never runs twice at once, and must not reject. */
export class WorkQueue {
  readonly #concurrency: (priority: Priority) => number;
  readonly #waiting = new RankQueue<Task>();
  /** Running tasks, each with the priority at which it was added again, if it was. */
  readonly #running = new Map<Task, Priority | undefined>();
  #scheduled = false;

  /** `concurrency` returns the limit on running tasks under which a task of that priority may start. At least 1. */
  constructor(concurrency: (priority: Priority) => number) {
    this.#concurrency = concurrency;
  }

  get idle(): boolean {
    return this.#waiting.size + this.#running.size === 0;
  }

  /** Whether `urgent` or `normal` work is queued. */
  get isBackedUp(): boolean {
    return this.#waiting.lowestRank() <= RANK.normal;
  }

  add(task: Task, priority: Priority): void {
    if (this.#running.has(task)) {
      if (RANK[priority] <= RANK[this.#running.get(task) ?? priority]) this.#running.set(task, priority);
      return;
    }
    this.#waiting.set(task, Math.min(RANK[priority], this.#waiting.getRank(task) ?? Infinity));
    this.#schedule();
  }

  // Runs in a microtask, so that one run handles a burst of events.
  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    queueMicrotask(() => {
      this.#scheduled = false;
      for (let task = this.#waiting.first(); task && this.#hasRoom(); task = this.#waiting.first())
        void this.#run(task);
    });
  }

  #hasRoom(): boolean {
    return (
      this.#running.size < this.#concurrency(this.#waiting.lowestRank() === RANK.background ? 'background' : 'normal')
    );
  }

  async #run(task: Task): Promise<void> {
    this.#waiting.delete(task);
    this.#running.set(task, undefined);
    await task.run();
    const again = this.#running.get(task);
    this.#running.delete(task);
    if (again) this.add(task, again);
    this.#schedule();
  }
}
