// Which command, and so which version, each range holds. It follows from the commands that committed.
import type { Rule } from '../../../src/model/api/rule.ts';
import { overlapsRange, type Range, subtractRanges } from '../../../src/model/time/ranges.ts';
import type { Run } from '../kusto/commands.ts';
import type { Table } from '../kusto/table.ts';
import { getIntervalMs, type Series } from '../users/series.ts';

export interface WrittenRange extends Range {
  /** The last command that wrote it. */
  run: Run;
  /** An Append request added rows to those of another version. */
  isMixed: boolean;
}

/** A label's variable and its value as a literal give the same version. */
export function getRuleVersion({ grid, body, labels }: Pick<Rule, 'grid' | 'body' | 'labels'>): string {
  return JSON.stringify([grid, body.replaceAll('_region', `"${labels.region}"`)]);
}

export function getSeriesVersion({ spec: current, labels }: Series, spec: Series['spec'] = current): string {
  return getRuleVersion({ grid: getIntervalMs(spec), body: spec.body, labels });
}

export class WriteHistory {
  readonly #ranges = new Map<string, WrittenRange[]>();

  listRanges(series: Series, table: Table | undefined): readonly WrittenRange[] {
    return this.#ranges.get(`${series.id} ${table?.id}`) ?? [];
  }

  recordCommit(series: Series, run: Run): void {
    const { kind, range, rule } = run.write;
    const before = this.listRanges(series, run.table);
    const isMixed =
      kind === 'Append' &&
      series.askedFor('Append').some((asked) => overlapsRange(asked, range)) &&
      before.some(
        (old) =>
          overlapsRange(old, range) && (old.isMixed || getRuleVersion(old.run.write.rule) !== getRuleVersion(rule)),
      );
    const remaining = before.flatMap((old) => subtractRanges([old], [range]).map((part) => ({ ...old, ...part })));
    const { startTime, endTime } = range;
    this.#ranges.set(`${series.id} ${run.table.id}`, [...remaining, { startTime, endTime, run, isMixed }]);
  }
}
