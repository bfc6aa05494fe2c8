import { type Range, mergeRanges } from '../../../src/model/time/ranges.ts';
import type { Labels } from '../../../src/model/api/rule.ts';
import type { BackfillDocument, OnExisting, SpecDocument } from '../../../src/model/api/spec.ts';
import { parseBody } from '../kusto/queries.ts';

export interface Request extends Range {
  id: string;
  mode: OnExisting | 'Recompute';
  askedAt: number;
  replaceWhere?: string;
  acceptLoss?: boolean;
  backdate?: boolean;
  /** It was taken out of the spec or the annotation, or another took its place. */
  withdrawn?: true;
  /** For a recompute, the spec of the object that it annotated. */
  annotatedSpec?: SpecDocument;
  /** A recompute whose annotation was removed after the operator had accepted it. */
  removedAfterAcceptance?: true;
  /** The highest maxInFlight that it has had. */
  mostInFlight: number;
}

export const getIntervalMs = ({ interval }: SpecDocument): number => parseInt(interval) * 1000;
export const getDelayMs = ({ ingestionDelay = '' }: SpecDocument): number => parseInt(ingestionDelay) * 1000;

/**
 * What its user thinks of as one rule, whatever it is called and whichever cluster runs it.
 * It records what the user did, which with the rows is all that the checkers go by.
 */
export class Series {
  readonly id: string;
  /** Those of its cluster labels that its body can read. */
  readonly labels: Labels;
  readonly upstream?: Series;
  /** Its name and spec in git. */
  name: string;
  spec: SpecDocument;
  /** Every spec that it has had. */
  readonly specs: SpecDocument[];
  readonly requests: Request[] = [];
  /** Another series began with the same table. */
  sharesTable = false;
  /** What adx-mon wrote, in the first table. */
  adxMonWrote: Range[] = [];
  /** When a field that decides its rows was last edited. */
  editedAt = -Infinity;
  /** When a user stored an old status over its own, and until when the log had been closed to writes by then. */
  readonly rollbacks: { at: number; logClosedUntil: number }[] = [];
  /** When a user created an object of it after the first, or overwrote a status. */
  readonly statusResetTimes: number[] = [];
  /** What users have done to it or its table. */
  readonly underwent = new Set<'rename' | 'delete' | 'restore' | 'drop' | 'move' | 'copy' | 'gap waived'>();

  constructor(id: string, name: string, spec: SpecDocument, labels: Labels, upstream?: Series) {
    this.id = id;
    this.name = name;
    this.spec = spec;
    this.specs = [spec];
    this.labels = labels;
    this.upstream = upstream;
  }

  change(fields: Partial<SpecDocument>): void {
    this.spec = { ...this.spec, ...fields };
    this.specs.push(this.spec);
  }

  everChanged(field: keyof SpecDocument): boolean {
    return this.specs.some((spec) => spec[field] !== this.spec[field]);
  }

  /** The time that one of its rows sums up. */
  get rowMs(): number {
    return parseBody(this.spec).binMs ?? getIntervalMs(this.spec);
  }

  noteBackfill(block: BackfillDocument, askedAt: number): BackfillDocument {
    this.requests.push({
      ...block,
      id: block.requestId,
      mode: block.onExisting ?? 'Skip',
      startTime: Date.parse(block.startTime),
      endTime: Date.parse(block.endTime),
      mostInFlight: block.maxInFlight || 1,
      askedAt,
    });
    return block;
  }

  request(id: string | undefined): Request | undefined {
    return this.requests.find((request) => request.id === id);
  }

  askedFor(...modes: Request['mode'][]): Range[] {
    return mergeRanges(this.requests.filter(({ mode }) => modes.includes(mode)));
  }
}
