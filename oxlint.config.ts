import { defineConfig } from 'oxlint';

/** A folder of src imports only from those before it. */
const LAYERS = [
  'model',
  'kql',
  'backfill',
  'plan',
  'runtime',
  'kusto',
  'ledger-store',
  'lookups',
  'executor',
  'kube',
  'operator',
  'cli',
];
const PURE = ['model', 'kql', 'backfill', 'plan'];

// node:crypto is there for its hashes.
const noInputOrOutput = { group: ['node:**', 'node:*/**', '!node:crypto'], message: 'This folder is pure.' };

const noPlanner = { regex: '^(\\.\\./)+(src/)?plan/', message: 'src/kusto must not import from src/plan.' };

export default defineConfig({
  plugins: ['typescript', 'unicorn', 'oxc', 'import'],
  rules: {
    'import/no-cycle': 'error',
    'unicorn/prefer-node-protocol': 'error',
  },
  overrides: LAYERS.slice(0, -1).map((layer, index) => {
    const noLaterLayer = {
      regex: `^(\\.\\./)+(src/)?(${LAYERS.slice(index + 1).join('|')})/`,
      message: `src/${layer} may import only from: ${LAYERS.slice(0, index + 1).join(', ')}.`,
    };
    const patterns: object[] = PURE.includes(layer) ? [noLaterLayer, noInputOrOutput] : [noLaterLayer];
    if (layer === 'kusto') patterns.push(noPlanner);
    return {
      files: [`src/${layer}/**`],
      rules: { 'no-restricted-imports': ['error', { patterns }] },
    };
  }),
});
