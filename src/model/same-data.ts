/** A field that is undefined counts as absent. */
export function isSameData(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (typeof a !== 'object' || typeof b !== 'object' || a === null || b === null) return false;
  const [first, second] = [a, b] as [Record<string, unknown>, Record<string, unknown>];
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((item, index) => isSameData(item, b[index]));
  // Counting the defined fields avoids a second lookup of each key in the other object, which is the main cost.
  let unmatchedCount = 0;
  for (const key in first) {
    const value = first[key];
    if (value === undefined) continue;
    if (!isSameData(value, second[key])) return false;
    unmatchedCount -= 1;
  }
  for (const key in second) if (second[key] !== undefined) unmatchedCount += 1;
  return unmatchedCount === 0;
}
