// Walks a body's pipelines, and records each table read with the time filters that apply to it.
import {
  getArguments,
  Budget,
  applyFunction,
  expandExpression,
  type Expression,
  resolveName,
  resolveExpression,
  getResultExpressions,
} from './scope.ts';
import {
  parseAssignment,
  hasTerm,
  parseOperation,
  getParenthesizedTerms,
  getSoleName,
  formatTerms,
  splitOnSeparator,
  type Terms,
  stripOptions,
} from '../syntax/syntax.ts';
import { type TimeFilter, findTimeFilters, isWindowVariable } from './time-filters.ts';

export interface TableUse {
  /** As written in the body, such as Events, database("Logs").Events or Events*. */
  name: string;
  /** Absent for a function. A `*` matches any text, and is all that is known of a computed name. */
  table?: string;
  database?: string;
  /** It names one table, on this cluster, in a database that the text shows. */
  exact: boolean;
  /** It is written as `table("name")`. */
  usesTableFunction?: true;
  /** By the table's own column names. */
  filters: TimeFilter[];
  /** A filter or an argument that uses the window may decide which of its rows are read. */
  dependsOnWindow?: true;
}

/** A table's rows in a pipeline, tracked for as long as a filter would determine which of them are read. */
interface Flow {
  use: TableUse;
  /** The table's source column for each name that an operator has set. Undefined for a computed column. */
  columns: Map<string, string | undefined>;
  /** Whether the table's other columns are still there. */
  hasOthers: boolean;
}

const NO_TABLE = new Set(['print', 'range', 'datatable', 'externaldata', 'external_data']);
const QUALIFIERS = new Set(['cluster', 'database', 'table', 'external_table', 'materialized_view']);
const TAKES_A_LIST = new Set(['in', 'has_any', 'has_all']);
const TAKES_SUBQUERIES = new Set(['mv-apply', 'partition', 'fork', 'facet']);
const SETS_WHAT_IT_NAMES = new Set(['parse', 'parse-where', 'parse-kv', 'mv-expand', 'mvexpand', 'project-away']);

/** Throws TooComplex if the body is too large, once its names are expanded, to be read quickly. */
export function findTableUses(body: Terms, ownTable: string): TableUse[] {
  const aliases = splitOnSeparator(body, ';').filter(([keyword]) => keyword?.text === 'alias');
  const walk = new Walk(ownTable, new Set(aliases.map(([, , name]) => name?.value.toLowerCase())));
  for (const result of getResultExpressions({ terms: body, scope: undefined })) walk.pipeline(result);
  return walk.uses;
}

class Walk {
  readonly uses: TableUse[] = [];
  readonly #budget = new Budget();
  /** Names given by the `as` operator. */
  readonly #aliases = new Set<string>();
  readonly #ownTable: string;
  /** Each may refer to any database on any cluster. */
  readonly #databaseAliases: ReadonlySet<string | undefined>;

  constructor(ownTable: string, databaseAliases: ReadonlySet<string | undefined>) {
    this.#databaseAliases = databaseAliases;
    this.#ownTable = ownTable;
  }

  pipeline({ terms, scope }: Expression): Flow[] {
    return this.#budget.descend(terms, () => {
      const stages = splitOnSeparator(terms, '|');
      const firstUse = this.uses.length;
      // `rows | invoke f(x)` is `f(rows, x)`.
      for (const [index, [keyword, name, args]] of [...stages.entries()].reverse()) {
        const callee = keyword?.text === 'invoke' && resolveName(name?.value, scope, this.#budget);
        if (!keyword || !callee) continue;
        const rows = { terms: terms.slice(0, terms.indexOf(keyword)), scope };
        const rest = getArguments({ terms: args?.inner ?? [], scope }, this.#budget);
        const result = applyFunction(callee, [rows, ...rest], this.#budget);
        return this.#stages(this.pipeline(result ?? rows), stages.slice(index + 1), scope, firstUse);
      }
      return this.#stages(this.#source({ terms: stages[0] ?? [], scope }), stages.slice(1), scope, firstUse);
    });
  }

  /** `firstUse` is the index in `uses` at which the reads of this pipeline begin. */
  #stages(input: Flow[], stages: Terms[], scope: Expression['scope'], firstUse: number = this.uses.length): Flow[] {
    return stages.reduce((flows, terms) => {
      const isFilter = ['where', 'filter'].includes(terms[0]?.text ?? '');
      if (isFilter && this.#usesWindow({ terms, scope })) {
        // After a join or a summarize, the filter may be meant for any table, unless one has a filter of its own.
        const earlier = this.uses.slice(firstUse);
        const candidates = earlier.some(({ dependsOnWindow }) => dependsOnWindow) ? [] : earlier;
        this.#budget.spend(earlier.length);
        for (const use of flows.length > 0 ? flows.map((flow) => flow.use) : candidates) use.dependsOnWindow = true;
      }
      return this.#stage(flows, { terms, scope });
    }, input);
  }

  /** Whether the expression uses a window variable, directly or through a `let`. Subqueries do not count. */
  #usesWindow({ terms, scope }: Expression): boolean {
    return (
      !hasTerm(terms, '|') &&
      this.#budget.descend(terms, () =>
        terms.some(({ kind, value, inner }) => {
          if (inner) return this.#usesWindow({ terms: inner, scope });
          const definition = kind === 'name' ? resolveName(value, scope, this.#budget) : undefined;
          return definition ? this.#usesWindow(definition) : kind === 'name' && isWindowVariable(value);
        }),
      )
    );
  }

  #read(use: Omit<TableUse, 'filters'>): Flow[] {
    this.#budget.spend(use.name.length);
    const flow: Flow = { use: { ...use, filters: [] }, columns: new Map(), hasOthers: true };
    this.uses.push(flow.use);
    return [flow];
  }

  #source(expression: Expression): Flow[] {
    const { terms, scope } = expression;
    const expanded = expandExpression(expression, this.#budget);
    if (expanded) return this.pipeline(expanded);
    const [first, args] = [terms[0], getParenthesizedTerms(terms[1])];
    const name = getSoleName(terms);
    if (name !== undefined)
      return this.#aliases.has(name) && name !== this.#ownTable
        ? []
        : this.#read({ name, table: name, exact: !name.includes('*') });
    if (first?.text === 'materialize' && args) return this.pipeline({ terms: args, scope });
    if (first?.text === 'union' || first?.text === 'evaluate') return this.#stage([], expression);
    if (first?.text === 'search' || first?.text === 'find') return this.#search(expression);
    this.#scalars(expression);
    if (!first || NO_TABLE.has(first.text)) return [];
    if (QUALIFIERS.has(first.text) && args) return this.#qualified(expression);
    if (hasTerm(terms, '*')) this.#read({ name: formatTerms(terms), table: formatTerms(terms), exact: false });
    else if (first.kind === 'name' && args && terms.length === 2) {
      this.#read({
        name: first.value,
        table: first.value === this.#ownTable ? first.value : undefined,
        exact: false,
        ...(this.#usesWindow({ terms: args, scope }) && { dependsOnWindow: true }),
      });
      this.#mayReadOwnTable(args);
    } else if (first.kind === 'name') {
      this.#read({ name: parseOperation(terms).operator, exact: false });
      this.#mayReadOwnTable(terms);
    }
    return [];
  }

  /** `search` and `find` read the tables that they list, or else all. */
  #search({ terms, scope }: Expression): Flow[] {
    const [keyword, list] = stripOptions(terms.slice(1));
    const tables = keyword?.text === 'in' && getParenthesizedTerms(list);
    if (tables) for (const table of getArguments({ terms: tables, scope }, this.#budget)) this.pipeline(table);
    else this.#read({ name: '*', table: '*', exact: false });
    this.#scalars({ terms: terms.filter((term) => !tables || term !== list), scope });
    return [];
  }

  /** Reads forms such as database("Logs").Events, cluster("c").database("d").Events and table("Events"). */
  #qualified({ terms, scope }: Expression): Flow[] {
    const use: Omit<TableUse, 'filters'> = { name: formatTerms(terms), exact: true };
    for (const part of splitOnSeparator(terms, '.')) {
      const [keyword, args] = [part[0]?.text, getParenthesizedTerms(part[1])];
      const literal =
        args && resolveExpression({ terms: splitOnSeparator(args, ',')[0] ?? [], scope }, this.#budget).terms;
      const text = literal?.length === 1 && literal[0]?.kind === 'string' ? literal[0].value : '*';
      this.#budget.spend(text.length + (args?.length ?? 0));
      if (!args) use.table = getSoleName(part) ?? formatTerms(part);
      else if (keyword === 'table') [use.table, use.usesTableFunction] = [text, true];
      else if (keyword !== 'database') use.exact = false;
      else if (args.length > 0) use.database = this.#databaseAliases.has(text.toLowerCase()) ? '*' : text;
    }
    return this.#read({ ...use, exact: use.exact && !`${use.database}${use.table}`.includes('*') });
  }

  /** Where a name may be a table or a column, the rule's own table counts as read. */
  #mayReadOwnTable(terms: Terms): void {
    this.#budget.descend(terms, () => {
      for (const { kind, value, inner } of terms) {
        if (inner) this.#mayReadOwnTable(inner);
        else if (kind === 'name' && value === this.#ownTable) this.#read({ name: value, table: value, exact: false });
      }
    });
  }

  #stage(flows: Flow[], { terms, scope }: Expression): Flow[] {
    const { operator, operands } = parseOperation(terms);
    this.#budget.spend(flows.length * terms.length);
    if (operator === 'union') {
      const legs = stripOptions(operands);
      const all = [...flows, ...splitOnSeparator(legs, ',').flatMap((leg) => this.pipeline({ terms: leg, scope }))];
      return this.#evict(all, operands.slice(0, operands.length - legs.length));
    }
    if (operator === 'join' || operator === 'lookup') {
      this.pipeline({ terms: splitOnSeparator(stripOptions(operands), 'on')[0] ?? [], scope });
      // The text does not show which side a later filter's column is from.
      return [];
    }
    if (TAKES_SUBQUERIES.has(operator)) {
      for (const [index, { text, inner = [] }] of operands.entries()) {
        if (text === '{') this.pipeline({ terms: inner, scope });
        // These brackets hold the arguments of a call.
        else if (operator === 'mv-apply' && operands[index - 1]?.text !== 'on')
          this.#scalars({ terms: operands.slice(Math.max(0, index - 1), index + 1), scope });
        else this.#budget.descend(inner, () => this.#stages([], splitOnSeparator(inner, '|'), scope));
      }
      return [];
    }
    this.#scalars({ terms: operands, scope });
    if (operator === 'where' || operator === 'filter') return this.#filter(flows, { terms: operands, scope });
    if (['extend', 'project', 'project-rename'].includes(operator))
      return flows.filter((flow) => assign(flow, { terms: operands, scope }, operator === 'project', this.#budget));
    if (SETS_WHAT_IT_NAMES.has(operator)) return this.#evict(flows, operands);
    if (operator === 'project-keep' || operator === 'project-reorder') return flows;
    if (operator === 'as') this.#aliases.add(operands.at(-1)?.value ?? '');
    else if (operator === 'invoke') this.#source({ terms: operands, scope });
    else if (operator === 'evaluate' || operator === 'make-graph') this.#mayReadOwnTable(operands);
    // Any other operator may let a row outside the window change the rows inside it, as `summarize` and `top` do.
    return [];
  }

  #filter(flows: Flow[], predicate: Expression): Flow[] {
    const filters = flows.length > 0 ? findTimeFilters(predicate, this.#budget) : [];
    this.#budget.spend(flows.length * filters.length);
    for (const flow of flows) {
      for (const filter of filters) {
        const column = findSourceColumn(flow, filter.column);
        if (column !== undefined && !flow.columns.has(filter.from)) flow.use.filters.push({ ...filter, column });
      }
    }
    return flows;
  }

  /** Marks every name in `terms` as a computed column. */
  #evict(flows: Flow[], terms: Terms): Flow[] {
    const names = terms.flatMap((term) => term.inner ?? term).filter(({ kind }) => kind === 'name');
    this.#budget.spend((1 + flows.length) * (1 + names.length));
    for (const { columns } of flows) for (const { value } of names) columns.set(value, undefined);
    return flows;
  }

  /** Finds the subqueries in scalar expressions. */
  #scalars({ terms, scope }: Expression): void {
    if (hasTerm(terms, '|')) return void this.pipeline({ terms, scope });
    this.#budget.descend(terms, () => {
      for (const [index, { kind, inner }] of terms.entries()) {
        const [before, after] = [terms[index - 1]?.text ?? '', terms[index + 1]?.text];
        if (inner) {
          const keyword = before === '~' ? 'in' : before;
          const isTable =
            keyword === 'toscalar' || (TAKES_A_LIST.has(keyword) && this.#mayBeTable({ terms: inner, scope }));
          if (isTable) this.pipeline({ terms: inner, scope });
          else if (keyword !== 'dynamic') this.#scalars({ terms: inner, scope });
        } else if (kind === 'name' && before !== '.' && after !== '=') {
          const value = expandExpression(
            { terms: terms.slice(index, index + (after === '(' ? 2 : 1)), scope },
            this.#budget,
          );
          if (value) this.#scalars(value);
        }
      }
    });
  }

  /** `in (x)` takes a table or a list. Built-in functions have lower-case names, and labels start with `_`. */
  #mayBeTable(list: Expression): boolean {
    const { terms } = resolveExpression(list, this.#budget);
    const [first] = terms;
    if (first?.kind !== 'name') return false;
    if (first.value === this.#ownTable || QUALIFIERS.has(first.text) || ['union', 'materialize'].includes(first.text))
      return true;
    if (getSoleName(terms) !== undefined) return !/^(_|true$|false$)/.test(first.value);
    return terms.length === 2 && terms[1]?.text === '(' && /^[A-Z]/.test(first.value);
  }
}

function findSourceColumn({ columns, hasOthers }: Flow, name: string): string | undefined {
  return columns.has(name) || !hasOthers ? columns.get(name) : name;
}

/** Applies the items of `extend` or `project`. False if the text does not show which columns they set. */
function assign(flow: Flow, { terms, scope }: Expression, dropsOthers: boolean, budget: Budget): boolean {
  const columns = new Map<string, string | undefined>();
  for (const item of splitOnSeparator(terms, ',')) {
    const { value, name = getSoleName(value) } = parseAssignment(item);
    const from = resolveName(getSoleName(value), scope, budget) ? undefined : getSoleName(value);
    // A name that an earlier item has set may refer to its old value or its new one.
    if (name !== undefined)
      columns.set(name, from === undefined || columns.has(from) ? undefined : findSourceColumn(flow, from));
    else if (!dropsOthers) return false;
  }
  if (dropsOthers) Object.assign(flow, { columns, hasOthers: false });
  else for (const [name, column] of columns) flow.columns.set(name, column);
  return true;
}
