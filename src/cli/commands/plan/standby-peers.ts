// An upstream rule that stands by has no ledger in its status, so its holder's state is read from the log.
import type { Rule } from '../../../model/api/rule.ts';
import { getErrorMessage } from '../../../model/text.ts';
import {
  listDeclaredUpstreams,
  listInferredUpstreams,
  resolveStandbyPeer,
} from '../../../plan/dependencies/dependencies.ts';
import { createRuleDirectory, type DirectoryEntry } from '../../kube/rule-directory.ts';
import type { KustoOptions } from '../../kusto.ts';
import { printWarning } from '../../output/terminal.ts';

/** Calls Kusto only if an upstream rule of `dependents` stands by. */
export async function resolveStandbyPeers(
  dependents: readonly Rule[],
  entries: ReadonlyMap<string, DirectoryEntry>,
  options: KustoOptions,
): Promise<Map<string, DirectoryEntry>> {
  const directory = createRuleDirectory(entries);
  const keys = dependents.flatMap((rule) => [
    ...listDeclaredUpstreams(rule),
    ...listInferredUpstreams(rule, directory),
  ]);
  const resolved = new Map(entries);
  for (const key of new Set(keys)) {
    const peer = entries.get(key);
    if (!peer?.rule || !peer.status.standby) continue;
    const { database, table } = peer.rule;
    const [{ connectKusto }, { indexLedgers, readLedgers }] = await Promise.all([
      import('../../kusto.ts'),
      import('../../ledgers.ts'),
    ]);
    try {
      const kusto = await connectKusto(database, options, peer.status);
      const reading = await readLedgers(kusto, database, [{ table, writer: peer.status.standby.writer }]);
      // Liveness is not used here, so neither readAt nor settleMs matters.
      const versions = indexLedgers({ ...reading, readAt: 0 }, 0).getVersions(table);
      resolved.set(key, { ...peer, ...resolveStandbyPeer(peer, versions) });
    } catch (error) {
      printWarning(
        `Rule ${key} stands by, and its holder's ledger cannot be read, so the plan treats it as not started: ${getErrorMessage(error)}`,
      );
    }
  }
  return resolved;
}
