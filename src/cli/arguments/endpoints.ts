/** Kusto URLs by database name in lower case, because Kusto ignores the case of those names. */
export type Endpoints = ReadonlyMap<string, string>;

/** Adds one value of --kusto-endpoints, which is repeatable and comma-separated. */
export function addEndpoints(text: string, earlier?: Endpoints): Endpoints {
  const endpoints = new Map(earlier);
  for (const item of text.split(',').filter((part) => part.trim() !== '')) {
    const [, database, url] = /^([^=]*[^=\s])\s*=\s*(\S+)$/.exec(item.trim()) ?? [];
    if (database === undefined || url === undefined) throw new Error('Give database=url');
    if ((endpoints.get(database.toLowerCase()) ?? url) !== url) throw new Error(`Database ${database} has two URLs`);
    endpoints.set(database.toLowerCase(), url);
  }
  return endpoints;
}
