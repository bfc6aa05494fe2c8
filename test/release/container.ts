import { globSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { getOutput } from '../deploy/support.ts';
import { type Exit, startProcess, runProcess } from '../sandbox/processes.ts';

export interface ContainerProcess {
  /** Every line of stdout and stderr so far. */
  output: string[];
  /** The host's id of the entry point's process. */
  getPid(): number;
  /** Signals the entry point, as the kubelet does, and waits for its exit. */
  stop(signal: NodeJS.Signals): Promise<Exit>;
}

export interface ContainerOptions {
  args: string[];
  env: Record<string, string>;
  /** As HOST_PATH:CONTAINER_PATH:OPTIONS. */
  volume: string;
}

/** Returns the variables that make buildah keep all its data in `directory`, and run without a container runtime. */
export function createStore(directory: string): NodeJS.ProcessEnv {
  const configPath = join(directory, 'storage.conf');
  writeFileSync(
    configPath,
    `[storage]\ndriver = "vfs"\ngraphroot = "${directory}/graph"\nrunroot = "${directory}/run"\n`,
  );
  return { CONTAINERS_STORAGE_CONF: configPath, BUILDAH_ISOLATION: 'chroot', TMPDIR: directory };
}

export async function runBuildah(store: NodeJS.ProcessEnv, ...args: string[]): Promise<string> {
  return (await getOutput(runProcess('buildah', args, { env: store }))).trim();
}

function listDescendants(pid: number): number[] {
  const children = globSync(`/proc/${pid}/task/*/children`).flatMap(
    (path) => readFileSync(path, 'utf8').match(/\d+/g)?.map(Number) ?? [],
  );
  return children.flatMap((child) => [child, ...listDescendants(child)]);
}

/** Runs the image's entry point as the image's user, on the host's network. */
export async function startContainer(
  store: NodeJS.ProcessEnv,
  container: string,
  { args, env, volume }: ContainerOptions,
): Promise<ContainerProcess> {
  // `buildah run` ignores ENTRYPOINT.
  const entryPoint: string[] = JSON.parse(await runBuildah(store, 'inspect', container)).OCIv1.config.Entrypoint;
  const envFlags = Object.entries(env).map(([name, value]) => `--env=${name}=${value}`);
  const { child, exited } = startProcess(
    'buildah',
    ['run', '--cap-drop=ALL', `--volume=${volume}`, ...envFlags, container, '--', ...entryPoint, ...args],
    { env: { PATH: process.env.PATH, ...store }, stdio: ['ignore', 'pipe', 'pipe'] },
  );
  const lines: string[] = [];
  for (const input of [child.stdout!, child.stderr!]) createInterface({ input }).on('line', (line) => lines.push(line));

  const findPid = (): number | undefined =>
    listDescendants(child.pid!).find((pid) => readlinkSync(`/proc/${pid}/exe`).endsWith('/node'));
  return {
    output: lines,
    getPid(): number {
      const pid = findPid();
      if (pid === undefined) throw new Error(`The entry point is not running:\n${lines.join('\n')}`);
      return pid;
    },
    stop(signal: NodeJS.Signals): Promise<Exit> {
      if (child.exitCode === null && child.signalCode === null) process.kill(findPid() ?? child.pid!, signal);
      return exited;
    },
  };
}
