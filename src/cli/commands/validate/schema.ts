import { z } from 'zod';
import { API_VERSION, KIND } from '../../../model/api/resource.ts';
import { checkedSpecSchema } from '../../../kql/resolve-rule.ts';
import { suggestName } from '../../../kql/analysis/diagnostics.ts';
import { type Fields, isFields } from '../../arguments/manifests/documents.ts';
import type { Path } from '../../arguments/manifests/positions.ts';
import type { Problem } from './problem.ts';

const DNS_LABEL = '[a-z0-9]([-a-z0-9]*[a-z0-9])?';
const UNCHECKED_METADATA = [
  'generateName',
  'uid',
  'resourceVersion',
  'generation',
  'creationTimestamp',
  'deletionTimestamp',
  'deletionGracePeriodSeconds',
  'finalizers',
  'ownerReferences',
  'managedFields',
  'selfLink',
];
const anything = z.unknown().optional();
const strings = z.record(z.string(), z.string()).optional();

export const manifestSchema = z.object({
  apiVersion: z.literal(API_VERSION, `must be ${API_VERSION}`),
  kind: z.literal(KIND, `must be ${KIND}`),
  metadata: z.object({
    name: z
      .string()
      .max(253)
      .regex(
        new RegExp(`^${DNS_LABEL}([.]${DNS_LABEL})*$`),
        'must be lower-case letters and digits, with - or . between them',
      ),
    namespace: z
      .string()
      .max(63)
      .regex(new RegExp(`^(${DNS_LABEL})?$`), 'must be lower-case letters and digits, with - between them')
      .optional(),
    labels: strings,
    annotations: strings,
    ...Object.fromEntries(UNCHECKED_METADATA.map((field) => [field, anything])),
  }),
  spec: checkedSpecSchema,
  status: anything,
});

const formatFieldPath = (path: Path): string => path.map(String).join('.');

/** What the API server would reject or silently drop. */
export function findSchemaProblems(object: Fields): Problem[] {
  const unknown = [...findUnknownFields(manifestSchema, object, [])];
  const misspelt = new Set(unknown.map(({ intended }) => intended));
  const issues = manifestSchema.safeParse(object, { reportInput: true }).error?.issues ?? [];
  return [
    ...unknown.map(({ path, intended }): Problem => ({
      severity: 'error',
      code: 'UnknownField',
      path,
      key: true,
      message: `${formatFieldPath(path)} is not a field of a SummaryRule.${intended ? ` Did you mean ${intended}?` : ''}`,
    })),
    ...issues
      .filter(({ path, input }) => input !== undefined || !misspelt.has(formatFieldPath(path)))
      .map((issue): Problem => ({
        severity: 'error',
        code: 'Schema',
        path: issue.path,
        message: `${formatFieldPath(issue.path)} ${describeSchemaIssue(issue)}.`,
      })),
  ];
}

function describeSchemaIssue(issue: z.core.$ZodIssue): string {
  if (issue.code === 'invalid_type') {
    if (issue.input === undefined) return 'is required';
    const expected =
      { array: 'a list', object: 'a map', record: 'a map', int: 'a whole number', boolean: 'true or false' }[
        issue.expected as string
      ] ?? `a ${issue.expected}`;
    const isBareScalar = issue.expected === 'string' && typeof issue.input !== 'object';
    return `must be ${expected}${isBareScalar ? `, but YAML reads this as the ${typeof issue.input} ${JSON.stringify(issue.input)}` : ''}`;
  }
  if (issue.code === 'too_big')
    return `must be at most ${issue.maximum}${{ string: ' characters', array: ' items' }[issue.origin as string] ?? ''}`;
  if (issue.code === 'too_small')
    return issue.origin === 'string' ? 'must not be empty' : `must be at least ${issue.minimum}`;
  if (issue.code === 'invalid_value' && issue.values.length > 1) return `must be one of ${issue.values.join(', ')}`;
  return issue.message;
}

function* findUnknownFields(schema: unknown, value: unknown, path: Path): Generator<{ path: Path; intended?: string }> {
  const inner: unknown = schema instanceof z.ZodOptional ? schema.unwrap() : schema;
  if (inner instanceof z.ZodArray && Array.isArray(value))
    for (const [index, item] of value.entries()) yield* findUnknownFields(inner.element, item, [...path, index]);
  if (!(inner instanceof z.ZodObject) || !isFields(value)) return;
  const known = Object.keys(inner.shape);
  for (const [field, child] of Object.entries(value)) {
    if (known.includes(field)) {
      yield* findUnknownFields(inner.shape[field], child, [...path, field]);
      continue;
    }
    const nearby = suggestName(field, known);
    const belongsInSpec = Object.hasOwn(checkedSpecSchema.shape, field);
    yield {
      path: [...path, field],
      intended: nearby ? formatFieldPath([...path, nearby]) : belongsInSpec ? `spec.${field}` : undefined,
    };
  }
}
