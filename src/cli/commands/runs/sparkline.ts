const BARS = '▁▂▃▄▅▆▇█';

/** The lowest bar is reserved for zero, so that an empty run stands out. An unknown value is a gap. */
export function renderSparkline(values: readonly (number | undefined)[]): string {
  const highest = Math.max(0, ...values.map((value) => value ?? 0));
  const bar = (value: number): string => BARS.charAt(value > 0 ? Math.ceil((value / highest) * (BARS.length - 1)) : 0);
  return values.map((value) => (value === undefined ? ' ' : bar(value))).join('');
}
