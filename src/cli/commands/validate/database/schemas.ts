// The reply to `.show database schema as json`, from Kusto or from a file.
import * as z from 'zod';

const CLR_TYPES: Record<string, string> = {
  'System.Boolean': 'bool',
  'System.SByte': 'bool',
  'System.DateTime': 'datetime',
  'System.Data.SqlTypes.SqlDecimal': 'decimal',
  'System.Object': 'dynamic',
  'System.Guid': 'guid',
  'System.Int32': 'int',
  'System.Int64': 'long',
  'System.Double': 'real',
  'System.String': 'string',
  'System.TimeSpan': 'timespan',
};

const typed = { Name: z.string(), Type: z.string().nullish(), CslType: z.string().nullish() };
const getColumnType = ({ Type, CslType }: z.infer<z.ZodObject<typeof typed>>): string =>
  CslType ?? CLR_TYPES[Type ?? ''] ?? '';
const columns = z.array(
  z
    .object(typed)
    .transform((column) => ({ name: column.Name, type: getColumnType(column) }))
    .refine(({ type }) => /^\w+$/.test(type), 'has no known type'),
);
const createNameMapSchema = <Item extends z.ZodType>(item: Item): z.ZodType<Map<string, z.output<Item>>> =>
  z
    .record(z.string(), item)
    .nullish()
    .transform((items) => new Map(Object.entries(items ?? {})));
const tables = createNameMapSchema(
  z.object({ OrderedColumns: columns }).transform(({ OrderedColumns }) => OrderedColumns),
);
const parameter = z
  .object({ ...typed, Columns: columns.nullish(), CslDefaultValue: z.string().nullish() })
  .transform((item) => ({
    name: item.Name,
    type: getColumnType(item),
    columns: item.Columns,
    fallback: item.CslDefaultValue,
  }));
const database = z.object({
  Tables: tables,
  ExternalTables: tables,
  MaterializedViews: tables,
  Functions: createNameMapSchema(z.object({ InputParameters: z.array(parameter).default([]), Body: z.string() })),
  EntityGroups: createNameMapSchema(z.array(z.string())),
});
const document = z.object({ Databases: z.record(z.string(), database) });

export type DatabaseSchema = z.output<typeof database>;
/** By database name in lower case, because Kusto ignores the case of those names. */
export type Schemas = ReadonlyMap<string, DatabaseSchema>;

export function parseSchemas(json: unknown): Schemas {
  const { data, error } = document.safeParse(json);
  if (!data) {
    const { path = [], message = '' } = error.issues[0] ?? {};
    throw new Error(`it is not what \`.show database schema as json\` gives (${path.join('.')}: ${message})`);
  }
  return new Map(Object.entries(data.Databases).map(([name, schema]) => [name.toLowerCase(), schema]));
}
