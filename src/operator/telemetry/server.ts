import { once } from 'node:events';
import http from 'node:http';
import { Registry } from '@prometheus-io/client';
import { getErrorMessage } from '../../model/text.ts';
import type { ControllerView } from '../observer.ts';
import type { Metrics } from './metrics.ts';

interface Reply {
  status?: number;
  type?: string;
  body: string;
}

/** Serves the probes, /metrics and /slots. Rejects if it cannot listen. No host means every interface. */
export async function startServer(
  address: { host?: string; port: number },
  view: ControllerView,
  metrics: Metrics,
): Promise<http.Server> {
  async function answer({ method, url = '' }: http.IncomingMessage): Promise<Reply> {
    if (method !== 'GET' && method !== 'HEAD') return { status: 405, body: 'only GET and HEAD are served\n' };
    switch (url.split('?')[0]) {
      // A restart fixes no outage of Kusto or Kubernetes, so liveness checks only that the process responds.
      case '/healthz':
        return { body: 'ok\n' };
      case '/readyz': {
        const problem = view.getNotReadyReason();
        return problem === undefined ? { body: 'ok\n' } : { status: 503, body: `${problem}\n` };
      }
      case '/metrics':
        return { type: Registry.PROMETHEUS_CONTENT_TYPE, body: await metrics.scrape() };
      case '/slots':
        return { type: 'application/json', body: `${JSON.stringify(view.endpoints())}\n` };
      default:
        return { status: 404, body: 'try /healthz, /readyz, /metrics or /slots\n' };
    }
  }

  const server = http.createServer((request, response) => {
    void answer(request)
      .catch((error: unknown): Reply => ({ status: 500, body: `${getErrorMessage(error)}\n` }))
      .then(({ status = 200, type = 'text/plain; charset=utf-8', body }) =>
        response.writeHead(status, { 'content-type': type }).end(body),
      );
  });
  await once(server.listen(address), 'listening');
  return server;
}
