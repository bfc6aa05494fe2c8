// The databases as they will be once the rules that are checked together have run.
import type { Column } from '../../../../kql/analysis/columns.ts';
import { findCalledFunctions } from '../../../../kql/analysis/stored-functions.ts';
import { formatSchema as declaration } from '../../../../kql/commands/commands.ts';
import { tokenizeKql } from '../../../../kql/syntax/lexer.ts';
import { quoteName } from '../../../../kql/syntax/literals.ts';
import { type Rule, type Target, getTargetKey } from '../../../../model/api/rule.ts';
import type { StoredFunction } from '../../../../model/ledger/rows.ts';
import { analyseQuery } from '../language/analyse.ts';
import { type Entity, type Globals, loadLanguageService } from '../language/service.ts';
import type { Syntax } from '../language/syntax.ts';
import { getStepLimit, runWithStepLimit } from '../step-limit.ts';
import type { DatabaseSchema, Schemas } from './schemas.ts';

// A wildcard may read every table, which costs about as much for each as a short name in the query.
const CHARACTERS_PER_ENTITY = 4;

interface Table {
  columns: readonly Column[];
  /** It may have other columns too. */
  open: boolean;
}

function createTableEntity(name: string, { columns, open }: Table): Entity {
  return new (loadLanguageService().Symbols.TableSymbol.$ctor7)(name, declaration(columns)).WithIsOpen(open);
}

function createEntities(schema: DatabaseSchema): Entity[] {
  const { ExternalTableSymbol, MaterializedViewSymbol, FunctionSymbol, EntityGroupSymbol } =
    loadLanguageService().Symbols;
  return [
    ...[...schema.Tables].map(([name, columns]) => createTableEntity(name, { columns, open: false })),
    ...[...schema.ExternalTables].map(([name, columns]) => new ExternalTableSymbol.$ctor4(name, declaration(columns))),
    ...[...schema.MaterializedViews].map(
      ([name, columns]) => new MaterializedViewSymbol.$ctor3(name, declaration(columns), null),
    ),
    ...[...schema.EntityGroups].map(
      ([name, members]) => new EntityGroupSymbol.$ctor3(name, `[${members.join()}]`, null),
    ),
    ...listFunctions(schema).map(
      ({ name, parameters, body }) => new FunctionSymbol.$ctor16(name, parameters, body, null),
    ),
  ];
}

function listFunctions(schema: DatabaseSchema): StoredFunction[] {
  return [...schema.Functions].map(([name, { InputParameters, Body }]) => {
    const parameters = InputParameters.map(({ name: parameter, type, columns, fallback }) => {
      const shape = type || (columns?.length ? declaration(columns) : '(*)');
      return `${quoteName(parameter)}:${shape}${fallback ? `=${fallback}` : ''}`;
    });
    return { name, parameters: `(${parameters.join(', ')})`, body: Body };
  });
}

export class Catalog {
  readonly #schemas: Schemas;
  readonly #entities: Map<string, Entity[]>;
  readonly #functions: Map<string, StoredFunction[]>;
  readonly #writers: Map<string, Rule[]>;
  readonly #statementsByBody = new Map<string, Syntax[] | undefined>();
  readonly #written = new Map<string, Table>();

  constructor(schemas: Schemas, rules: readonly Rule[]) {
    this.#schemas = schemas;
    this.#entities = new Map([...schemas].map(([name, schema]) => [name, createEntities(schema)]));
    this.#functions = new Map([...schemas].map(([name, schema]) => [name, listFunctions(schema)]));
    this.#writers = Map.groupBy(rules, getTargetKey);
  }

  has(database: string): boolean {
    return this.#schemas.has(database.toLowerCase());
  }

  /** The table's current columns. */
  columnsOf({ database, table }: Target): Column[] | undefined {
    return this.#schemas.get(database.toLowerCase())?.Tables.get(table);
  }

  getFunctions(database: string): StoredFunction[] {
    return this.#functions.get(database.toLowerCase()) ?? [];
  }

  /** The size, in characters, of the tables and stored functions that the analysis of `query` may visit. */
  getSchemaSize(query: string): number {
    const called = [...this.#functions.values()].flatMap((functions) => findCalledFunctions(query, functions));
    const entityCount = this.#entities.values().reduce((sum, { length }) => sum + length, 0);
    return called.reduce((sum, { body }) => sum + body.length, CHARACTERS_PER_ENTITY * entityCount);
  }

  /** The statements of a stored function. Undefined if there is none of that name, or it has a syntax error. */
  parseFunction(database: string, name: string): Syntax[] | undefined {
    const body = this.#schemas.get(database.toLowerCase())?.Functions.get(name)?.Body;
    if (body === undefined) return undefined;
    // Its own limit keeps a rule's step count independent of which rule used the function first.
    return this.#statementsByBody.getOrInsertComputed(body, () =>
      runWithStepLimit(() => analyseQuery(body.trim().slice(1, -1), {}).statements, getStepLimit(body.length)),
    );
  }

  /** The names that a query in the database may use. Any name in an unknown database is accepted. */
  getGlobals(database: string, query: string): Globals {
    const { DatabaseSymbol, ClusterSymbol } = loadLanguageService().Symbols;
    const bodies = [...(this.#schemas.get(database.toLowerCase())?.Functions.values() ?? [])].map(({ Body }) => Body);
    const mentioned = new Set(tokenizeKql(query).map(({ value }) => value));
    const databases = [...this.#entities].map(([name, entities]) => {
      const written = [...this.#writers.values()].flatMap(([writer]) => {
        if (writer?.database.toLowerCase() !== name) return [];
        if (mentioned.has(writer.table)) return createTableEntity(writer.table, this.#afterWrites(writer));
        const isIndirect =
          !this.columnsOf(writer) && (query.includes('*') || bodies.some((body) => body.includes(writer.table)));
        return isIndirect ? createTableEntity(writer.table, { columns: [], open: true }) : [];
      });
      const rest = entities.filter(({ Name }) => !written.some((table) => table.Name === Name));
      return new DatabaseSymbol.ctor(name, [...written, ...rest]);
    });
    const globals = loadLanguageService().GlobalState.Default.WithCluster(
      new ClusterSymbol.$ctor1('cluster', databases, true),
    );
    const current = databases.find(({ Name }) => Name === database.toLowerCase());
    return current ? globals.WithDatabase(current) : globals;
  }

  #afterWrites(target: Target): Table {
    const key = getTargetKey(target);
    const known = this.#written.get(key);
    if (known) return known;
    // A provisional entry, used while analyzing a body that reads its own table.
    const table = { columns: [...(this.columnsOf(target) ?? [])], open: true };
    this.#written.set(key, table);
    const results = (this.#writers.get(key) ?? []).map(({ database, body, reads }) => {
      const globals = this.getGlobals(database, body);
      const stepLimit = getStepLimit(body.length + this.getSchemaSize(body));
      const { result, problems = [] } = runWithStepLimit(() => analyseQuery(body, { globals }), stepLimit) ?? {};
      const isSure = result && !result.open && problems.length === 0 && !reads.columnsMayVary;
      return { columns: result?.columns ?? [], open: !isSure };
    });
    for (const column of results.flatMap(({ columns }) => columns))
      if (!table.columns.some(({ name }) => name === column.name)) table.columns.push(column);
    table.open = results.some(({ open }) => open);
    return table;
  }
}
