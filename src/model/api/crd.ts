import { stringify } from 'yaml';
import * as z from 'zod';
import { GROUP, KIND, PLURAL } from './resource.ts';
import { specSchema } from './spec.ts';
import { statusSchema } from './status.ts';

type JsonSchema = z.core.JSONSchema.BaseSchema;

function openApi(schema: z.ZodType): JsonSchema {
  return z.toJSONSchema(schema, {
    target: 'openapi-3.0',
    io: 'input',
    override: ({ jsonSchema }) => {
      // Defaults are applied when reading; stored, they would show up as differences from git.
      delete jsonSchema.default;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
    },
  });
}

/** A line for each described field, for `kubectl explain`. */
function listFields({ properties = {}, items }: JsonSchema, path: string = ''): string[] {
  if (items) return listFields(items as JsonSchema, `${path}[]`);
  return Object.entries(properties as Record<string, JsonSchema>).flatMap(([name, field]) => {
    const full = path ? `${path}.${name}` : name;
    const isListed = field.description && !path.startsWith('history.run') && !/^(start|end)Time$/.test(name);
    return [...(isListed ? [`${full}: ${field.description}`] : []), ...listFields(field, full)];
  });
}

const ready = '.status.conditions[?(@.type=="Ready")]';

/** The text of the CustomResourceDefinition in crds/. `version` is the package's. */
export function renderCrd(version: string): string {
  const crd = {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: {
      name: `${PLURAL}.${GROUP}`,
      annotations: {
        // The chart compares this version with its own, so that it never applies an older CRD.
        [`${GROUP}/operator-version`]: version,
        // Deleting the CRD deletes every rule.
        'helm.sh/resource-policy': 'keep',
        'argocd.argoproj.io/sync-options': 'Prune=false,Delete=false',
        'kustomize.toolkit.fluxcd.io/prune': 'disabled',
      },
    },
    spec: {
      group: GROUP,
      scope: 'Namespaced',
      names: { kind: KIND, listKind: `${KIND}List`, plural: PLURAL, singular: KIND.toLowerCase() },
      versions: [
        {
          name: 'v1',
          served: true,
          storage: true,
          subresources: { status: {} },
          additionalPrinterColumns: [
            { name: 'Ready', type: 'string', jsonPath: `${ready}.status` },
            { name: 'Reason', type: 'string', jsonPath: `${ready}.reason` },
            { name: 'Table', type: 'string', jsonPath: '.spec.table' },
            { name: 'Interval', type: 'string', jsonPath: '.spec.interval' },
            { name: 'Complete through', type: 'string', jsonPath: '.status.completeThrough' },
            { name: 'Stale', type: 'integer', jsonPath: '.status.staleWindows' },
            { name: 'Outdated', type: 'integer', jsonPath: '.status.outdatedWindows' },
            { name: 'History', type: 'string', jsonPath: '.status.history.progress' },
            { name: 'Backfill', type: 'string', jsonPath: '.status.backfill.progress' },
            { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
            { name: 'Message', type: 'string', jsonPath: `${ready}.message`, priority: 1 },
          ],
          schema: {
            openAPIV3Schema: {
              type: 'object',
              description:
                'A KQL query that runs once per time window on Azure Data Explorer and appends its result to a table.',
              required: ['spec'],
              properties: {
                apiVersion: { type: 'string' },
                kind: { type: 'string' },
                metadata: { type: 'object' },
                spec: openApi(specSchema),
                status: {
                  type: 'object',
                  description: [
                    'Which windows are written, and what the rule is waiting for. A range includes its startTime, and not its endTime.',
                    '',
                    ...listFields(openApi(statusSchema)),
                  ].join('\n'),
                  // Checking each field is 40% of what a write costs the API server. The operator checks what it reads.
                  'x-kubernetes-preserve-unknown-fields': true,
                  // Flux and Argo CD treat a resource with no status as healthy.
                  default: { observedGeneration: -1 },
                  // Spares the API server from tracking an owner for every field on every write.
                  'x-kubernetes-map-type': 'atomic',
                },
              },
            },
          },
        },
      ],
    },
  };
  return `# Generated from src/model by \`npm run crd\`.\n${stringify(crd, { lineWidth: 0, aliasDuplicateObjects: false, version: '1.1' })}`;
}
