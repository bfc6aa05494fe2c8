import type { Comparison } from '../model/ledger/rows.ts';
import type { Rule } from '../model/api/rule.ts';
import type { RowsRequest } from '../plan/lookups.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { isRejection } from '../kusto/port.ts';

/** A window whose values fail the query must not block the others. Fails only if no window can be compared. */
export async function compareRunnableWindows(
  endpoint: Endpoint,
  rule: Rule,
  lookupRequest: RowsRequest,
): Promise<Comparison[]> {
  const { projection, predicate, windows } = lookupRequest;
  try {
    return await endpoint.lookUp.body((kusto) => kusto.compare(rule, projection, predicate, windows));
  } catch (error) {
    if (!isRejection(error) || windows.length === 1) throw error;
    const compared: Comparison[] = [];
    for (const window of windows)
      compared.push(
        ...(await compareRunnableWindows(endpoint, rule, { ...lookupRequest, windows: [window] }).catch(
          (windowError: unknown) => {
            if (!isRejection(windowError)) throw windowError;
            return [];
          },
        )),
      );
    if (compared.length === 0) throw error;
    return compared;
  }
}
