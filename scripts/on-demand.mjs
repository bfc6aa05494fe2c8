import { builtinModules } from 'node:module';

/**
 * Packages that most runs never call, though a library that a program needs imports them. Each becomes a file of
 * its own, which is read when one of its exports is first used.
 */
export const PACKAGES = [
  '@azure/identity',
  '@bufbuild/cel',
  '@opentelemetry/api',
  'js-yaml',
  'openid-client',
  'socks',
  'socks-proxy-agent',
  'string-width',
  'undici',
];

const fileName = (name) => name.replace('@', '').replace('/', '-');

export const listOnDemandEntryPoints = (prefix) =>
  Object.fromEntries(PACKAGES.map((name) => [prefix + fileName(name), `on-demand:${name}`]));

/** An esbuild plugin. The chunks and the on-demand entry points must share one directory. */
export const onDemand = {
  name: 'on-demand',
  setup(build) {
    const extension = build.initialOptions.outExtension?.['.js'] ?? '.js';
    const virtual = (namespace, contents) =>
      build.onLoad({ filter: /./, namespace }, async ({ path }) => ({
        contents: await contents(path),
        resolveDir: process.cwd(),
      }));
    const exportsOf = async (name) => Object.keys(await import(name)).filter((key) => /^(?!default$)\w+$/.test(key));

    build.onResolve({ filter: /^(on-demand:|[^.]|\.\/.*\.m?js$)/ }, ({ path, namespace, kind }) => {
      if (kind === 'entry-point')
        return path.startsWith('on-demand:') ? { path: path.split(':')[1], namespace: 'package' } : undefined;
      if (namespace === 'getters' || namespace === 'builtin') return { path, external: true };
      if (namespace === 'file' && PACKAGES.includes(path)) return { path, namespace: 'getters' };
      const builtin = path.replace(/^node:/, '');
      if (kind === 'import-statement' && builtinModules.includes(builtin))
        return { path: builtin, namespace: 'builtin' };
    });
    // KubeConfig imports two names from this index, which would bundle the models of every Kubernetes API.
    build.onLoad({ filter: /client-node.dist.gen.index\.js$/ }, () => ({
      contents: "export * from './configuration.js'; export * from './servers.js';",
    }));
    virtual('package', async (name) => `export { ${(await exportsOf(name)).join() || 'default'} } from '${name}';`);
    virtual('getters', async (name) => {
      const keys = await exportsOf(name);
      const load = `let loaded; const load = () => (loaded ??= require('./${fileName(name)}${extension}'));`;
      // A package with no named export is one function.
      if (keys.length === 0) return `${load} module.exports = (...args) => load().default(...args);`;
      return `${load}
        for (const key of ${JSON.stringify(keys)})
          Object.defineProperty(exports, key, { enumerable: true, get: () => load()[key] });`;
    });
    // Importing one of Node's modules, unlike requiring it, loads all that it exports: for node:http, a WebSocket client.
    virtual('builtin', (name) => `module.exports = require('node:${name}');`);
  },
};
