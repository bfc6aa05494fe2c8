import { selectPredicate } from '../../kql/analysis/replace-where.ts';
import { canCompareRanges, enableScan } from '../../kql/analysis/scan/scan-rule.ts';
import { findCalledFunctions } from '../../kql/analysis/stored-functions.ts';
import { buildFreshViewCommand } from '../../kql/commands/fresh-view.ts';
import { withStoredFunctions } from '../../kql/resolve-rule.ts';
import { listVersionedRanges } from '../../model/ledger/versions.ts';
import { getClosedThrough, getWindowAt } from '../../model/time/grid.ts';
import { addVersionSelectors } from '../../plan/rewrite/scope.ts';
import { selectSampleRanges } from '../../plan/writes/scan-check.ts';
import { EXIT, UsageError } from '../errors.ts';
import { type ClusterOptions, Rules } from '../kube/cluster.ts';
import { readStored } from '../kube/stored-rule.ts';
import { connectKusto, type KustoOptions } from '../kusto.ts';
import { escapeControlCharacters } from '../output/terminal.ts';
import { readTableFit } from '../table-fit.ts';

interface Options extends ClusterOptions, KustoOptions {
  functionName?: string;
}

export async function runViewCommand(ruleName: string, options: Options): Promise<number> {
  const stored = readStored(await new Rules(options).get(ruleName));
  const { status } = stored;
  const { writer } = status.ledger ?? status.standby ?? {};
  const { completeThrough } = status;
  if (writer === undefined || completeThrough === undefined)
    throw new Error(`rule ${ruleName} has not started, so its table has no complete windows`);
  const kusto = await connectKusto(stored.rule.database, options, status);
  const functions = await kusto.listFunctions(stored.rule.database);
  const rule = enableScan(withStoredFunctions(stored.rule, functions));
  const { functionName: name = `${rule.table}Fresh` } = options;
  const usedNames = [rule, ...rule.reads.tables].map(({ table }) => table);
  if ([...usedNames, ...findCalledFunctions(rule.body, functions).map((called) => called.name)].includes(name))
    throw new UsageError(`--function-name ${name} would hide a table or replace a function that the rule uses`);
  const createRefusal = (problem: string): Error =>
    new Error(`rule ${ruleName} needs a query for each window, because ${problem}`);
  if (rule.scan.problem !== undefined) throw createRefusal(rule.scan.problem);

  const through = getClosedThrough(rule, Date.now());
  const { match } = await readTableFit(kusto, stored, getWindowAt(through - 1, rule.grid));
  if (match?.conflict !== undefined) throw new Error(match.conflict);
  if (!match || match.add.length > 0) throw new Error(`the operator has yet to fit table ${rule.table} to the body`);
  const { projection } = match;
  const current = selectPredicate(rule, projection);
  if (!current || !canCompareRanges(rule, projection, current))
    throw createRefusal('the column that assigns its rows to windows is not its filtered column, or a bin of it');
  const check = await kusto.compareScanWithLegs(rule, projection, selectSampleRanges(through, through, rule.grid));
  if (!check.same) throw createRefusal('one query over its latest windows gave other rows');

  const versionedRanges = listVersionedRanges(status);
  const predicate = addVersionSelectors(current, versionedRanges, versionedRanges);
  const command = buildFreshViewCommand({ name, rule, projection, predicate, writer, completeThrough });
  process.stdout.write(escapeControlCharacters(`${command.replaceAll('\r\n', '\n')}\n`));
  return EXIT.ok;
}
