// These change the whole cluster, so they run one after the other.
import { expect, test } from 'vitest';
import { waitUntil, SHORT_SETTLE, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createAsOfSpec, EVERY_SECOND, listWindows, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [SHORT_SETTLE] });

test('the operator outlives a restart of the API server, and loses no window', async () => {
  const ticking = await environment.create(EVERY_SECOND);
  await ticking.waitUntilPast(Date.now());
  await environment.cluster.restartApiServer();
  const added = await waitUntil(() => environment.create());
  await added.waitUntilReady();
  await ticking.waitUntilPast(Date.now());
  await ticking.expectUnbroken();
  await ticking.delete();
  expect(await added.windows()).toEqual([createRange(11, 12)]);
});

test('status writes leave the rest of a rule, and who owns its fields, as they were', async () => {
  const rule = await environment.create();
  const manifest = {
    apiVersion: 'adx-mon.azure.com/v1',
    kind: 'SummaryRule',
    metadata: { name: rule.name, labels: { team: 'a' }, annotations: { note: 'b' } },
    spec: createAsOfSpec(14.5),
  };
  const apply = ['apply', '--server-side', '--force-conflicts', '--field-manager=git', '-f', '-'];
  await rule.waitUntilReady();
  expect(await environment.kubectl(apply, JSON.stringify(manifest))).toMatchObject({ code: 0 });
  await rule.untilHour(14);
  const { metadata } = await rule.get();
  expect(metadata).toMatchObject(manifest.metadata);
  expect(metadata.managedFields.filter(({ manager }) => manager === 'git')).toMatchObject([
    { fieldsV1: { 'f:metadata': { 'f:labels': { 'f:team': {} }, 'f:annotations': { 'f:note': {} } }, 'f:spec': {} } },
  ]);
  expect(metadata.managedFields.find(({ subresource }) => subresource === 'status').fieldsV1).toEqual({
    'f:status': {},
  });
});

test('a status with a mistyped time is left alone, with an Event, until it is mended', async () => {
  const rule = await environment.create();
  const good = await rule.waitUntilReady();
  const mistyped = { ...good, coverage: [{ ...good.coverage[0], endTime: '3 March' }] };
  await rule.overwriteStatus(() => mistyped);
  await rule.edit(createAsOfSpec(14.5));
  await waitUntil(async () =>
    (await environment.kubectl(['get', 'events', `--field-selector=involvedObject.name=${rule.name}`])).stdout.includes(
      'StatusUnreadable',
    ),
  );
  expect(await rule.status()).toEqual(mistyped);
  await rule.overwriteStatus(() => good);
  await rule.untilHour(14);
  expect(await rule.windows()).toEqual(listWindows(11, 14));
});
