import { type Socket, connect, createServer } from 'node:net';
import { bindToLoopback } from './ports.ts';

export interface Relay {
  port: number;
  /** Resets every connection, and each new one until `clearFaults` is called. */
  cut(): void;
  /** Discards all traffic without closing connections, like a firewall that drops packets. */
  silence(): void;
  /** Forwards new connections again. Silenced ones still discard traffic, so a client has to detect that itself. */
  clearFaults(): void;
  stop(): Promise<void>;
}

/** A TCP relay to a loopback port, which simulates the network between a client and its server. */
export async function startRelay(targetPort: number): Promise<Relay> {
  let state: 'open' | 'cut' | 'silent' = 'open';
  const sockets = new Set<Socket>();
  const silenced = new WeakSet<Socket>();

  function track(socket: Socket): Socket {
    sockets.add(socket);
    return socket
      .setNoDelay()
      .on('error', () => {})
      .on('close', () => sockets.delete(socket));
  }

  function forward(from: Socket, to: Socket): void {
    from.pipe(to);
    from.on('close', (hadError) => {
      if (silenced.has(to)) return;
      if (hadError) to.destroy();
      else to.destroySoon();
    });
  }

  function swallow(socket: Socket): void {
    silenced.add(socket);
    socket.unpipe().resume();
  }

  const server = createServer((client) => {
    track(client);
    if (state === 'cut') client.resetAndDestroy();
    else if (state === 'silent') swallow(client);
    else {
      const upstream = track(connect(targetPort, '127.0.0.1'));
      forward(client, upstream);
      forward(upstream, client);
    }
  });

  function cut(): void {
    state = 'cut';
    for (const socket of sockets) socket.destroy();
  }

  return {
    port: await bindToLoopback(server),
    cut,
    silence() {
      state = 'silent';
      sockets.forEach(swallow);
    },
    clearFaults() {
      state = 'open';
    },
    async stop() {
      cut();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}
