// Which specs each rule's object had, and when.
import type { RuleObject } from '../../../src/model/api/resource.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import type { Deployment } from '../users/deployment.ts';
import type { Series } from '../users/series.ts';
import type { World } from '../world.ts';

const SAMPLE_INTERVAL_MS = 250;

interface Period {
  /** Without these, the rule was deleted or could not start. */
  uid?: string;
  spec?: SpecDocument;
  /** Later than the true end by at most the sample interval. */
  endTime: number;
}

/** An inferred dependency ignores such a rule. */
function isUnableToStart({ status }: RuleObject): boolean {
  const { columns, conditions = [] } = status as StatusDocument;
  return (
    !columns &&
    conditions.some(
      ({ type, status: value, reason }) => (type === 'Stalled' && value === 'True') || reason === 'KustoRefused',
    )
  );
}

export class RuleTimeline {
  readonly #deployment: Deployment;
  readonly #world: World;
  readonly #periods = new Map<Series, Period[]>();

  constructor(world: World, deployment: Deployment) {
    this.#world = world;
    this.#deployment = deployment;
    const runSampler = (): void => {
      this.#sampleObjects();
      world.after(SAMPLE_INTERVAL_MS, runSampler);
    };
    world.after(0, runSampler);
  }

  /** The specs that one object of `series` has had since `time`, or undefined if it did not run throughout. */
  listSpecsSince(series: Series, time: number): SpecDocument[] | undefined {
    this.#sampleObjects();
    const periods = this.#periods.get(series)?.filter(({ endTime }) => endTime >= time) ?? [];
    const isOneObject = periods.every(({ uid }) => uid !== undefined && uid === periods[0]?.uid);
    return isOneObject ? periods.flatMap(({ spec }) => spec ?? []) : undefined;
  }

  #sampleObjects(): void {
    for (const series of this.#deployment.series) {
      const stored = this.#deployment.clusters[0]?.api.rules.get(series.name);
      const object = stored && !isUnableToStart(stored) ? stored : undefined;
      const [uid, spec] = [object?.metadata.uid, object?.spec as SpecDocument | undefined];
      const periods = this.#periods.getOrInsert(series, []);
      const last = periods.at(-1);
      if (last && last.uid === uid && last.spec === spec) continue;
      if (last) last.endTime = this.#world.now;
      periods.push({ uid, spec, endTime: Infinity });
    }
  }
}
