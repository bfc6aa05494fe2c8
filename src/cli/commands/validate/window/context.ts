// What the checks of one body share.
import type { Grid } from '../../../../model/time/grid.ts';
import type { Range } from '../../../../model/time/ranges.ts';
import type { Syntax } from '../language/syntax.ts';
import type { Flow } from './flow.ts';
import { measureReach, type Reach, sampleWindows } from './reach.ts';

export const WINDOW_FILTER = '`between (_startTime .. _endTime)`';
const MAX_QUOTED_LENGTH = 100;

/** The source text of a node, on one line. */
export function quoteNode(text: string, { offset, end }: Syntax): string {
  const quoted = text.slice(offset, Math.min(end, offset + MAX_QUOTED_LENGTH)).replace(/\s+/g, ' ');
  return end - offset > MAX_QUOTED_LENGTH ? `${quoted}…` : quoted;
}

export interface GridContext {
  text: string;
  grid: Grid;
  windows: readonly Range[];
  /** What the flow's filters on `column` admit in each of `windows`. */
  getReaches: (flow: Flow, column: string) => Reach[];
}

export function createGridContext(text: string, grid: Grid): GridContext {
  const windows = sampleWindows(grid);
  const cache = new Map<Flow['bounds'], Map<string, Reach[]>>();
  const getReaches = ({ bounds }: Flow, column: string): Reach[] =>
    cache.getOrInsert(bounds, new Map()).getOrInsertComputed(column, () => {
      const columnBounds = bounds.filter((bound) => bound.column === column);
      return windows.map((window) => measureReach(columnBounds, window, grid));
    });
  return { text, grid, windows, getReaches };
}
