import { test as baseTest } from 'vitest';
import { CRD_PATH } from '../../deploy/support.ts';
import { type Cluster, startCluster } from '../../sandbox/cluster.ts';

/** What operators and tests leave in a namespace, as API prefixes and resource names. */
const RESOURCES = [
  ['/apis/adx-mon.azure.com/v1', 'summaryrules'],
  ['/apis/coordination.k8s.io/v1', 'leases'],
  ['/apis/rbac.authorization.k8s.io/v1', 'rolebindings'],
  ['/apis/rbac.authorization.k8s.io/v1', 'roles'],
  ['/api/v1', 'serviceaccounts'],
  ['/api/v1', 'events'],
];

// An API server takes seconds of CPU to start, so the files that one worker runs use the same one in turn.
// oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's dependencies from this pattern.
export const test = baseTest.extend('workerCluster', { scope: 'worker' }, async ({}, { onCleanup }) => {
  const cluster = await startCluster();
  onCleanup(() => cluster.stop());
  return cluster;
});

/** Deletes the objects of `RESOURCES` outside Kubernetes' own namespaces. */
export async function clearCluster({ request }: Cluster) {
  const { body: crd } = await request('GET', CRD_PATH);
  if (crd.metadata?.generation !== 1)
    throw new Error('The first file with this error changed the CRD, so it needs `hasOwnCluster`.');
  for (const [prefix, resource] of RESOURCES) {
    const { items } = (await request('GET', `${prefix}/${resource}`)).body;
    for (const namespace of new Set<string>(items.map(({ metadata }) => metadata.namespace))) {
      if (namespace.startsWith('kube-')) continue;
      const { status, body } = await request('DELETE', `${prefix}/namespaces/${namespace}/${resource}`);
      if (status !== 200) throw new Error(`Cannot delete the ${resource} of ${namespace}: ${body.message}`);
    }
  }
}
