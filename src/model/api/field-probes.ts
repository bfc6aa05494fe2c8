// Documents that name every field and hold no value. Strict field validation rejects one if the CRD lacks a field.
import * as z from 'zod';
import { specSchema } from './spec.ts';
import { statusSchema } from './status.ts';

type JsonSchema = z.core.JSONSchema.BaseSchema;
export interface FieldProbe {
  [field: string]: FieldProbe | [FieldProbe] | null;
}

function createProbe({ properties = {} }: JsonSchema): FieldProbe {
  return Object.fromEntries(
    Object.entries(properties as Record<string, JsonSchema>).map(([name, field]): [string, FieldProbe[string]] => {
      const items = field.items as JsonSchema | undefined;
      if (items?.properties) return [name, [createProbe(items)]];
      return [name, field.properties ? createProbe(field) : null];
    }),
  );
}

export const SPEC_PROBE: FieldProbe = createProbe(z.toJSONSchema(specSchema, { io: 'input' }));
export const STATUS_PROBE: FieldProbe = createProbe(z.toJSONSchema(statusSchema, { io: 'input' }));
