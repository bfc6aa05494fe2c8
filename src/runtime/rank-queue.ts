/** A set ordered by rank, lowest first, and FIFO within a rank. Assumes few distinct ranks. */
export class RankQueue<Item> {
  readonly #ranks = new Map<Item, number>();
  readonly #buckets = new Map<number, Set<Item>>();

  get size(): number {
    return this.#ranks.size;
  }

  getRank(item: Item): number | undefined {
    return this.#ranks.get(item);
  }

  /** An item whose rank is unchanged keeps its position. */
  set(item: Item, rank: number): void {
    if (this.#ranks.get(item) === rank) return;
    this.delete(item);
    this.#ranks.set(item, rank);
    this.#buckets.getOrInsertComputed(rank, () => new Set()).add(item);
  }

  delete(item: Item): void {
    const rank = this.#ranks.get(item);
    if (rank === undefined) return;
    this.#ranks.delete(item);
    const bucket = this.#buckets.get(rank);
    bucket?.delete(item);
    if (bucket?.size === 0) this.#buckets.delete(rank);
  }

  /** Infinity when empty. */
  lowestRank(): number {
    return Math.min(...this.#buckets.keys());
  }

  first(): Item | undefined {
    return this.#buckets.get(this.lowestRank())?.values().next().value;
  }
}
