import { SECOND } from '../../model/time/duration.ts';
import { type Target, getTargetKey } from '../../model/api/rule.ts';
import { getErrorMessage } from '../../model/text.ts';
import type { Controller } from '../controller/controller.ts';
import { getHttpStatus, type Kube, type Scope } from '../../kube/port.ts';
import { getFailureKind } from '../../kusto/port.ts';
import { sleep } from '../../runtime/clock.ts';
import { UsageError } from './flags.ts';

/** Only the API server can parse a selector. Any other failure is retried by the watch. */
export async function checkSelector(kube: Kube, scopes: readonly Scope[]): Promise<void> {
  for (const scope of scopes.filter(({ selector }) => selector)) {
    try {
      await kube.listRules(scope);
      return;
    } catch (error) {
      if (getHttpStatus(error) === 400) throw new UsageError(`--selector: ${getErrorMessage(error)}`);
      // A forbidden request is rejected before its selector is parsed.
      if (getHttpStatus(error) !== 403) return;
    }
  }
}

/** A misspelt name would leave the real table running, so nothing starts until each name is known to exist. */
export async function checkDisabledTables(controller: Controller, disabled: readonly Target[]): Promise<void> {
  // No rule is cached, and none runs, under an outdated CRD.
  while (disabled.length > 0 && controller.isCrdOutdated()) await sleep(controller.clock, SECOND);
  const namespaces = controller.getUnavailableNamespaces();
  const targeted = new Set(controller.listAllRules().flatMap(({ rule }) => (rule ? [getTargetKey(rule)] : [])));
  for (const { database, table } of disabled.filter((target) => !targeted.has(getTargetKey(target)))) {
    if ((await listTables(controller, database)).includes(table)) continue;
    if (namespaces.length === 0)
      throw new UsageError(`--disabled-tables: no rule targets ${database}.${table}, and Kusto has no such table`);
    controller.log.warn(
      { database, table, namespaces },
      'a name in --disabled-tables is unknown; starting anyway, because a rule in an unavailable namespace may target it',
    );
  }
}

async function listTables(controller: Controller, database: string): Promise<string[]> {
  for (;;) {
    try {
      return (
        (await controller.getExecutor(database)?.endpoint.call((kusto) => kusto.getTableDetails(database))) ?? []
      ).map(({ name }) => name);
    } catch (error) {
      if (getFailureKind(error) === 'refused')
        throw new UsageError(`--disabled-tables: cannot list the tables of ${database}: ${getErrorMessage(error)}`);
      await sleep(controller.clock, SECOND);
    }
  }
}
