import { expect, test } from 'vitest';
import { waitUntil, NO_LEASE, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createAsOfSpec, listWindows } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY });

/** Starts an operator whose service account has access to the namespace of `own`, and none to `otherNamespace`. */
async function launchRestricted(own, otherNamespace, flags) {
  await own.kubectl(['create', 'serviceaccount', 'operator']);
  await grantAccess(own, own);
  const token = (await own.kubectl(['create', 'token', 'operator'])).stdout.trim();
  return own.launch([NO_LEASE, ...flags], {
    kubeconfig: environment.cluster.kubeconfigFor({ token }),
    namespaces: [otherNamespace, own.namespace],
  });
}

async function grantAccess(own, target) {
  const binding = [
    'rolebinding',
    'operator',
    '--clusterrole=cluster-admin',
    `--serviceaccount=${own.namespace}:operator`,
  ];
  expect(await target.kubectl(['create', ...binding])).toMatchObject({ code: 0 });
}

test.concurrent('a forbidden namespace is reported and retried, while the other runs', async (context) => {
  const [own, other] = [await environment.another(context), await environment.another(context)];
  const [allowed, forbidden] = [await own.create(), await other.create()];
  const operator = await launchRestricted(own, other.namespace, []);
  const isReported = async () =>
    (await (await fetch(`${operator.probeUrl}/metrics`)).text()).includes(
      `summaryrule_namespace_unavailable{rule_namespace="${other.namespace}"} 1`,
    );
  await Promise.all([operator.ready(), allowed.waitUntilReady()]);
  expect(await isReported()).toBe(true);
  expect(operator.logs).toContainEqual(expect.objectContaining({ level: 'warn', namespace: other.namespace }));

  await grantAccess(own, other);
  await forbidden.waitUntilReady();
  expect(await isReported()).toBe(false);

  await other.kubectl(['delete', 'rolebinding', 'operator']);
  await waitUntil(isReported);
  await allowed.edit(createAsOfSpec(13.5));
  await Promise.all([operator.ready(), allowed.untilHour(13)]);
  expect(await allowed.windows()).toEqual(listWindows(11, 13));
});

test.concurrent('a Job with a deleted namespace runs the other, and exits with 1', async (context) => {
  const own = await environment.another(context);
  const rule = await own.create();
  const operator = await launchRestricted(own, 'deleted', ['--exit-when-idle=1s', '--disabled-tables=Metrics.Unknown']);
  expect(await operator.exited).toMatchObject({ code: 1 });
  expect(await rule.windows()).toEqual(listWindows(11, 12));
  expect(operator.logs).toContainEqual(expect.objectContaining({ msg: 'idle', examples: ['deleted/*'] }));
  expect(operator.logs).toContainEqual(expect.objectContaining({ level: 'warn', table: 'Unknown' }));
});

test.concurrent('a reader does not wait for a new rule that the operator may not annotate', async (context) => {
  const [own, other] = [await environment.another(context), await environment.another(context)];
  await other.kubectl(['create', 'role', 'reader', '--verb=get,list,watch', '--resource=summaryrules']);
  await other.kubectl([
    'create',
    'rolebinding',
    'reader',
    '--role=reader',
    `--serviceaccount=${own.namespace}:operator`,
  ]);
  const upstream = await other.create();
  await own.database.run(`.create table ${upstream.table} (Start:datetime)`);
  const reader = await own.create({ body: `${upstream.table} | where Start between (_startTime .. _endTime)` });
  await (await launchRestricted(own, other.namespace, [])).ready();
  await reader.untilHour(12);
  expect((await upstream.get()).metadata.annotations).toBeUndefined();
});
