import { once } from 'node:events';
import { hostname } from 'node:os';
import { pino } from 'pino';
import { SECOND } from '../../model/time/duration.ts';
import { getErrorMessage } from '../../model/text.ts';
import { VERSION } from '../../model/version.ts';
import { Controller } from '../controller/controller.ts';
import type { Observer } from '../observer.ts';
import { KubeClient } from '../../kube/client.ts';
import { loadKubeConfig } from '../../kube/config.ts';
import { KubeHttp } from '../../kube/http.ts';
import { OPERATOR_CLIENT_NAME } from '../../kql/commands/check-costs.ts';
import { KustoClient } from '../../kusto/client/client.ts';
import { KustoConnection } from '../../kusto/client/connection.ts';
import { createConnectionSettings } from '../../kusto/client/credentials.ts';
import type { Kusto } from '../../kusto/port.ts';
import type { CallObserver } from '../../runtime/call-observer.ts';
import { CheckedClock } from '../../runtime/checked-clock.ts';
import { sleep, systemClock } from '../../runtime/clock.ts';
import { Events } from '../telemetry/events.ts';
import { Metrics } from '../telemetry/metrics.ts';
import { startServer } from '../telemetry/server.ts';
import { describeError } from '../telemetry/stacks.ts';
import { type Flags, UsageError } from './flags.ts';
import { waitUntilIdle, waitForStartUpProblem } from './idle.ts';
import { checkDisabledTables, checkSelector } from './startup-checks.ts';

async function connectKusto(
  { settings, trustedHosts }: Flags,
  clock: CheckedClock,
  observe: CallObserver,
): Promise<Map<string, Kusto>> {
  const clients = new Map<string, Kusto>();
  for (const { name, url } of settings.databases.values()) {
    const connection = await createConnectionSettings(url, { trustedHosts }).catch((error: unknown) => {
      throw new UsageError(`--kusto-endpoints, database ${name}: ${getErrorMessage(error)}`);
    });
    clients.set(
      url,
      new KustoClient(
        new KustoConnection(connection, clock.listenTo(url), OPERATOR_CLIENT_NAME),
        settings.maxRunMs,
        observe,
      ),
    );
  }
  return clients;
}

/** Runs the controller with real clients until a signal or --exit-when-idle. Returns the exit code. */
export async function runOperator(flags: Flags): Promise<number> {
  const signalled = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]).then(() => 0);
  const log = pino({
    level: flags.logLevel,
    base: undefined,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (level) => ({ level }) },
    serializers: { err: describeError },
  });
  // Node's own report would print a whole line of the bundle, and a stack that points into it.
  process.on('uncaughtException', (err) => {
    log.error({ err }, 'crashed');
    process.exit(1);
  });
  const clock = new CheckedClock(systemClock, log);
  const kusto = await connectKusto(flags, clock, (...call) => metrics.observeCall('kusto', ...call));
  const config = loadKubeConfig();
  log.info({ version: VERSION, nodeVersion: process.versions.node }, 'starting');
  const http = new KubeHttp(config, clock.listenTo('kubernetes'));
  const kube = new KubeClient(http, (...call) => metrics.observeCall('kubernetes', ...call));
  const observers: Observer[] = [];
  const controller = new Controller({
    settings: flags.settings,
    scopes: flags.scopes,
    lease: flags.lease && {
      name: flags.lease.name,
      namespace:
        flags.lease.namespace ?? (config.getContextObject(config.getCurrentContext())?.namespace?.trim() || 'default'),
      identity: `${hostname()}_${systemClock.uuid()}`,
    },
    kube,
    kusto,
    log,
    clock,
    observer: {
      onStatusWritten: (...args) => observers.forEach((observer) => observer.onStatusWritten(...args)),
      onWindowSettled: (...args) => observers.forEach((observer) => observer.onWindowSettled(...args)),
      onCommandLogged: (...args) => observers.forEach((observer) => observer.onCommandLogged(...args)),
      notice: (...args) => observers.forEach((observer) => observer.notice(...args)),
    },
  });
  const metrics: Metrics = new Metrics(controller, () => clock.now());
  const events = new Events(http, log);
  observers.push(metrics, events);
  await startServer(flags.health, controller, metrics);

  const work = async (): Promise<number> => {
    await checkSelector(kube, flags.scopes);
    const startUp = controller.sync().then(() => checkDisabledTables(controller, flags.disabledTables));
    const problem = await Promise.race([startUp, waitForStartUpProblem(controller, flags.exitWhenIdleMs)]);
    if (problem) {
      log.error({ cause: problem }, 'cannot start within --exit-when-idle');
      return 1;
    }
    log.info({ databases: [...flags.settings.databases.values()] }, 'ready');
    controller.start();
    if (flags.exitWhenIdleMs === undefined) return signalled;
    await waitUntilIdle(controller, flags.exitWhenIdleMs);
    const failing = controller.listFailingRules();
    log.info({ failing: failing.length, examples: failing.slice(0, 10) }, 'idle');
    return failing.length > 0 || controller.getNotReadyReason() !== undefined ? 1 : 0;
  };
  const code = await Promise.race([signalled, work()]);
  await controller.stop();
  await Promise.race([events.flush(), sleep(systemClock, SECOND)]);
  return code;
}
