/** Kusto's messages hold ids and times, which differ from one call to the next. */
const normalizeMessage = (message: string): string =>
  message.replaceAll(/[\w-]+/g, (word) => (/\d/.test(word) ? '' : word));

/**
 * The error of a call that keeps failing. A new message costs every rule a status write, so it must occur twice first.
 */
export class PersistentError {
  /** Set from the second consecutive failure. */
  message?: string;
  #last?: string;

  /** Records a failure. Returns whether `message` changed. */
  recordFailure(message: string): boolean {
    const [last, next] = [this.#last, normalizeMessage(message)];
    const isChange =
      this.message === undefined ? last !== undefined : next === last && next !== normalizeMessage(this.message);
    this.#last = next;
    if (isChange) this.message = message;
    return isChange;
  }

  /** Clears the error. Returns whether `message` was set. */
  recordSuccess(): boolean {
    const isChange = this.message !== undefined;
    this.message = this.#last = undefined;
    return isChange;
  }
}
