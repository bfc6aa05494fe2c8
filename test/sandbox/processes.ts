import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface RunOptions {
  input?: string;
  env?: NodeJS.ProcessEnv;
}

export interface RunResult {
  code: number | null;
  stdout: string;
  stderr: string;
}

export interface LaunchedProcess {
  child: ChildProcess;
  /** Resolves once the process has ended and its output has been read. */
  exited: Promise<Exit>;
}

const children = new Set<ChildProcess>();
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
});

/** Starts a process that is killed when this one exits. */
export function startProcess(program: string, args: string[], options: SpawnOptions = {}): LaunchedProcess {
  const child = spawn(program, args, options);
  children.add(child);
  const exited = new Promise<Exit>((resolve, reject) => {
    child.once('error', (cause) => reject(new Error(`Cannot run ${program}: ${cause.message}`, { cause })));
    child.once('close', (code, signal) => {
      children.delete(child);
      resolve({ code, signal });
    });
  });
  return { child, exited };
}

/** Runs a program to its end. A non-zero exit is a result, not an error. */
export async function runProcess(program: string, args: string[], { input, env }: RunOptions = {}): Promise<RunResult> {
  const { child, exited } = startProcess(program, args, { env: { ...process.env, ...env } });
  let stdout = '';
  let stderr = '';
  child.stdout?.setEncoding('utf8').on('data', (text: string) => (stdout += text));
  child.stderr?.setEncoding('utf8').on('data', (text: string) => (stderr += text));
  // A program may exit without reading its input; its exit code says why.
  child.stdin?.on('error', () => {}).end(input);
  const { code } = await exited;
  return { code, stdout, stderr };
}
