import { HOUR, MINUTE, SECOND } from '../../model/time/duration.ts';
import type { BackfillStatus } from '../../model/api/status.ts';
import { type Line, printLines, renderLine, applyStyle, getTerminalWidth, wrapText } from './terminal.ts';
import { formatApproximateDuration } from './times.ts';

const MAX_BAR_WIDTH = 40;
const FIGURES_WIDTH = 46;
const CLEAR_LINE = '\r\x1b[2K';

export type Progress = Pick<
  BackfillStatus,
  'totalWindows' | 'completedWindows' | 'skippedWindows' | 'expiredWindows' | 'startedAt'
>;

/** `skippedWindows` includes `expiredWindows`, which were not written. */
export function countDoneWindows({ completedWindows = 0, skippedWindows = 0, expiredWindows = 0 }: Progress): number {
  return completedWindows + skippedWindows - expiredWindows;
}

export function sumOf(parts: readonly Progress[]): Progress {
  if (parts.length === 0) return {};
  const sum = (field: keyof Progress): number => parts.reduce((total, part) => total + (part[field] ?? 0), 0);
  return {
    totalWindows: sum('totalWindows'),
    completedWindows: sum('completedWindows'),
    skippedWindows: sum('skippedWindows'),
    expiredWindows: sum('expiredWindows'),
    startedAt: Math.min(...parts.map(({ startedAt = Infinity }) => startedAt)),
  };
}

function getCompletedFraction(progress: Progress): number {
  const { totalWindows = 0 } = progress;
  return totalWindows > 0 ? Math.min(1, countDoneWindows(progress) / totalWindows) : 0;
}

/** Skipped windows take no time, so they count towards the share but not the rate. */
function formatFigures(progress: Progress, now: number): string {
  const { totalWindows, completedWindows = 0, expiredWindows = 0, startedAt = now } = progress;
  const done = countDoneWindows(progress);
  const remaining = (totalWindows ?? 0) - done - expiredWindows;
  const parts = [`${Math.floor(100 * getCompletedFraction(progress))}%`.padStart(4), `${done}/${totalWindows ?? '?'}`];
  if (expiredWindows > 0) parts.push(`${expiredWindows} expired`);
  if (completedWindows > 0 && now > startedAt) {
    const perMs = completedWindows / (now - startedAt);
    const [unit, size] = perMs * SECOND >= 1 ? ['s', SECOND] : perMs * MINUTE >= 1 ? ['min', MINUTE] : ['h', HOUR];
    parts.push(`${(perMs * size).toFixed(1)}/${unit}`);
    // The estimate in status stands still while nothing completes; this one grows.
    if (remaining > 0) parts.push(`${formatApproximateDuration(Math.max(SECOND, Math.round(remaining / perMs)))} left`);
  }
  return parts.join('  ');
}

/** One line narrower than `width`, so that it can be redrawn in place. */
export function renderProgressBar(progress: Progress, now: number, width: number): Line {
  const cells = Math.max(4, Math.min(MAX_BAR_WIDTH, width - FIGURES_WIDTH));
  const filled = Math.floor(cells * getCompletedFraction(progress));
  return [
    '[',
    applyStyle('green', '█'.repeat(filled)),
    applyStyle('gray', '.'.repeat(cells - filled)),
    `] ${formatFigures(progress, now)}`.slice(0, width - cells - 2),
  ];
}

/** Redraws a bar on a terminal. Elsewhere, such as in a CI log, it prints a line for each tenth. */
export class ProgressView {
  readonly #stream: NodeJS.WriteStream;
  readonly #redraws: boolean;
  #tenths?: number;
  #note?: string;

  constructor(stream: NodeJS.WriteStream) {
    this.#stream = stream;
    this.#redraws = stream.isTTY && process.env.TERM !== 'dumb';
  }

  /** `note` says what holds the request up. It is printed when it changes. */
  show(progress: Progress, note: string | undefined, now: number): void {
    const width = getTerminalWidth(this.#stream);
    this.erase();
    if (note && note !== this.#note) printLines(wrapText(note, width), this.#stream);
    this.#note = note ?? this.#note;
    const tenths = Math.floor(10 * getCompletedFraction(progress));
    if (this.#redraws) this.#stream.write(renderLine(renderProgressBar(progress, now, width), this.#stream));
    else if (tenths !== this.#tenths && progress.totalWindows !== undefined)
      printLines([formatFigures(progress, now)], this.#stream);
    if (progress.totalWindows !== undefined) this.#tenths = tenths;
  }

  erase(): void {
    if (this.#redraws) this.#stream.write(CLEAR_LINE);
  }

  close(): void {
    if (this.#redraws) this.#stream.write('\n');
  }
}
