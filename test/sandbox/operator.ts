import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { repositoryRoot } from './cluster.ts';
import { findFreePort } from './ports.ts';
import { type Exit, startProcess } from './processes.ts';
import { pollUntil } from './wait-until.ts';

export interface OperatorOptions {
  kubeconfig: string;
  /** Kusto endpoint by database name. */
  endpoints?: Record<string, string>;
  flags?: string[];
  env?: NodeJS.ProcessEnv;
  /** Defaults to dist/operator.js. */
  script?: string;
}

export interface LogLine {
  level: number | string;
  msg?: string;
  [field: string]: unknown;
}

export interface Operator {
  pid: number;
  /** Serves the health probes and /metrics. */
  probeUrl: string;
  /** The JSON log lines so far. */
  logs: LogLine[];
  /** Every line of stdout and stderr so far, JSON or not. */
  output: string[];
  /** Undefined while it runs. */
  readonly exit: Exit | undefined;
  exited: Promise<Exit>;
  /** Waits for the readiness probe; rejects with the output if the process ends first. */
  ready(): Promise<void>;
  /** SIGKILL crashes it, SIGSTOP freezes it, SIGCONT resumes it. */
  signal(name: NodeJS.Signals): void;
  stop(signal?: NodeJS.Signals): Promise<Exit>;
}

function parseLogLine(line: string): LogLine | undefined {
  try {
    return line.startsWith('{') ? (JSON.parse(line) as LogLine) : undefined;
  } catch {
    return undefined;
  }
}

/** Starts the built operator as a process. Set SANDBOX_VERBOSE=1 to see its output as it comes. */
export async function startOperator(options: OperatorOptions): Promise<Operator> {
  const { kubeconfig, endpoints = {}, flags = [], env, script = join(repositoryRoot, 'dist/operator.js') } = options;
  const probeAddress = `127.0.0.1:${await findFreePort()}`;
  const endpointFlags = Object.entries(endpoints).map(([database, url]) => `--kusto-endpoints=${database}=${url}`);
  const { child, exited } = startProcess(
    process.execPath,
    [script, ...endpointFlags, `--health-probe-port=${probeAddress}`, ...flags],
    {
      // Tests may run inside a pod, whose own cluster must not be used.
      env: {
        ...process.env,
        KUBERNETES_SERVICE_HOST: undefined,
        KUBERNETES_SERVICE_PORT: undefined,
        KUBECONFIG: kubeconfig,
        ...env,
      },
      stdio: ['ignore', 'pipe', 'pipe'],
    },
  );

  const logs: LogLine[] = [];
  const output: string[] = [];
  for (const input of [child.stdout!, child.stderr!]) {
    createInterface({ input }).on('line', (line) => {
      if (process.env.SANDBOX_VERBOSE) console.error(`[operator ${child.pid}] ${line}`);
      output.push(line);
      const parsed = parseLogLine(line);
      if (parsed) logs.push(parsed);
    });
  }
  const recentOutput = () => output.slice(-20).join('\n');
  const probeUrl = `http://${probeAddress}`;
  let exit: Exit | undefined;
  const ended = exited.then((result) => (exit = result));

  return {
    pid: child.pid!,
    probeUrl,
    logs,
    output,
    get exit() {
      return exit;
    },
    exited: ended,
    async ready() {
      const probe = () => fetch(`${probeUrl}/readyz`, { method: 'HEAD', signal: AbortSignal.timeout(2000) });
      await pollUntil(async () => exit ?? (await probe()).ok, {
        what: 'the operator to be ready',
        explain: recentOutput,
      });
      if (exit) throw new Error(`The operator ended with ${exit.signal ?? exit.code}:\n${recentOutput()}`);
    },
    signal(name) {
      child.kill(name);
    },
    stop(signal = 'SIGTERM') {
      child.kill(signal);
      // A stopped process handles no signal until SIGCONT.
      child.kill('SIGCONT');
      return ended;
    },
  };
}
