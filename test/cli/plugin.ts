import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { type RunOptions, runProcess } from '../sandbox/processes.ts';

/** Puts the built plugin on a PATH as npm would, so that kubectl's own lookup finds it. */
export function installPlugin() {
  const directory = mkdtempSync(join(tmpdir(), 'summaryrule-plugin-'));
  const executable = join(directory, 'kubectl-summaryrule');
  symlinkSync(join(repositoryRoot, 'src/bin/kubectl-summaryrule.cjs'), executable);
  const env = {
    PATH: `${directory}${delimiter}${process.env.PATH}`,
    // Neither the user's cluster nor that of a pod that runs the tests may be reached.
    KUBECONFIG: join(directory, 'absent'),
    KUBERNETES_SERVICE_HOST: undefined,
    KUBERC: 'off',
    FORCE_COLOR: undefined,
    NO_COLOR: undefined,
  };
  const runWithPlugin = (program: string, args: string[], options: RunOptions = {}) =>
    runProcess(program, args, { ...options, env: { ...env, ...options.env } });
  return {
    directory,
    env,
    /** Skips kubectl's lookup, which the tests of printed commands and of the guides go through. */
    run: (args: string[], options?: RunOptions) => runWithPlugin(executable, args, options),
    runThroughKubectl: (args: string[], options?: RunOptions) =>
      runWithPlugin('kubectl', ['summaryrule', ...args], options),
    remove: () => rmSync(directory, { recursive: true, force: true }),
  };
}
