// For time of an unknown version, only the logged commands show where its windows begin and end.
import type { Status } from '../../model/api/status.ts';
import type { CountedCommand } from '../../model/ledger/row-counts.ts';
import { listVersionedRanges } from '../../model/ledger/versions.ts';
import { isSameData } from '../../model/same-data.ts';
import { SECOND } from '../../model/time/duration.ts';
import { countWindows, createGrid, type Grid, isOnGrid } from '../../model/time/grid.ts';
import { containsRange, intersectRanges, mergeRanges, type Range } from '../../model/time/ranges.ts';

/** A grid with no edge inside a window of the command. If their length is unknown, the command counts as one window. */
function getCommandGrid({ startTime, endTime, windows = 1 }: CountedCommand, grid: Grid): Grid {
  const isAligned = isOnGrid(startTime, grid) && isOnGrid(endTime, grid);
  if (isAligned && countWindows([{ startTime, endTime }], grid) === windows) return grid;
  const spanMs = endTime - startTime;
  return createGrid(startTime, (spanMs / windows) % SECOND === 0 ? spanMs / windows : spanMs);
}

/** If `edge` lies inside a window of an unrecorded grid, returns that grid and the nearby time that is on it. */
export function findUnrecordedGrid(
  edge: number,
  commands: readonly CountedCommand[],
  status: Status,
  grid: Grid,
): { grid: Grid; ranges: Range[] } | undefined {
  const unrecorded = mergeRanges(listVersionedRanges(status).filter(({ version }) => version.grid === undefined));
  const around = { startTime: edge - 1, endTime: edge + 1 };
  if (!containsRange(unrecorded, around)) return undefined;
  const [latest] = commands
    .filter((command) =>
      command.replaces ? command.startTime <= edge && edge <= command.endTime : containsRange([command], around),
    )
    .sort((a, b) => b.time - a.time);
  const ownGrid = latest && getCommandGrid(latest, grid);
  if (!ownGrid || isOnGrid(edge, ownGrid)) return undefined;
  const aligned = commands.filter((command) => isSameData(getCommandGrid(command, grid), ownGrid));
  return { grid: ownGrid, ranges: intersectRanges(mergeRanges(aligned), unrecorded) };
}
