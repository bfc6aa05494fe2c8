// Cycles in the graph of rules.

/**
 * A path of names that leads from `name` into a cycle and once around it. `cleared` holds names that are known to lead
 * into none, and gains those that are found not to.
 */
export function findCycle(
  name: string,
  dependsOn: (name: string) => readonly string[],
  cleared: Set<string> = new Set(),
): string[] | undefined {
  const path = new Set([name]);
  const stack = [{ name, upstreams: dependsOn(name).values() }];
  for (let frame = stack.at(-1); frame; frame = stack.at(-1)) {
    const next = frame.upstreams.next().value;
    if (next === undefined) {
      cleared.add(frame.name);
      path.delete(frame.name);
      stack.pop();
    } else if (path.has(next)) {
      return [...path, next];
    } else if (!cleared.has(next)) {
      path.add(next);
      stack.push({ name: next, upstreams: dependsOn(next).values() });
    }
  }
  return undefined;
}

export function isReachable(from: string, to: string, dependsOn: (name: string) => readonly string[]): boolean {
  const visited = new Set([from]);
  for (const name of visited) for (const next of dependsOn(name)) visited.add(next);
  return visited.has(to);
}
