import type { Status } from '../../../src/model/api/status.ts';
import type { Run } from '../kusto/commands.ts';
import type { Row } from '../kusto/table.ts';
import type { Copy } from '../users/deployment.ts';
import type { Series } from '../users/series.ts';

/** One object of a series, with its status decoded. */
export interface Report extends Copy {
  series: Series;
  status: Status;
}

/** The kinds of work, which differ in the Kusto calls that they require. `reporting` requires none. */
export type Work = 'ownership' | 'liveWrite' | 'backfill' | 'rewrite' | 'lateRows' | 'reporting';

export interface UnfinishedWork {
  work: Work;
  message: string;
}

/** Each method gives what is wrong, if anything. */
export interface Checker {
  atStart?(run: Run, series: Series): string | undefined;
  atCommit?(run: Run, series: Series, deleted: readonly Row[]): string | undefined;
  atStatus?(report: Report, before: Status): string | undefined;
  /** What is not yet as it must be once the faults have stopped. It is asked of the rule that holds the ledger. */
  atRest?(report: Report): UnfinishedWork | undefined;
}
