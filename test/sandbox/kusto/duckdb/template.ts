// A query with placeholders for what varies between its runs: times, compared strings and the names of numbered tables.
import type { StoredFunction, Table } from '../catalog.ts';
import type { Source } from '../engine.ts';
import { STRING, readString } from '../text.ts';

const NAMES = new RegExp(String.raw`//.*|(${STRING})|\w+`, 'g');
/** Datetimes, and plain strings that are only compared. The other alternatives skip comments and the remaining strings. */
const LITERALS = new RegExp(
  String.raw`//.*|\bdatetime\((\d{4}-\d\d-\d\dT[\d:.]+Z)\)|(?<=[=!]= |\bin \(parse_json\()("[\w .-]*"|'[\w .,"[\]-]*')(?!\s*['"@])|${STRING}`,
  'g',
);
/** An extracted literal is replaced by this day, with the literal's index as its milliseconds. */
const PLACEHOLDER_DAY = Date.parse('0002-01-01T00:00:00Z');
/** The table names that tests generate, such as Table12. No column or dynamic value has one. */
const NUMBERED_TABLE = /^(Table|Samples|Scanned)\d+\w*$/;

export interface NamedEntities {
  database: string;
  tables: Pick<Table, 'name' | 'columns'>[];
  functions: StoredFunction[];
}

/** Calls `replace` with each identifier, and with the literals of `['name']` and `table("name")`. */
function replaceNames(text: string, replace: (name: string) => string | undefined): string {
  return text.replace(NAMES, (token, literal: string | undefined, index: number) => {
    if (!literal) return replace(token) ?? token;
    const isName = /(?:\[|\btable\s*\()\s*$/.test(text.slice(Math.max(0, index - 16), index));
    const replacement = isName ? replace(readString(literal)) : undefined;
    return replacement === undefined ? token : `'${replacement}'`;
  });
}

function listNames(text: string): string[] {
  const names: string[] = [];
  replaceNames(text, (name) => void names.push(name));
  return names;
}

/**
 * Only the entities that the text may name, directly or through functions, because the parser's cost grows with their
 * number.
 */
export function findNamedEntities({ text, catalog }: Source): NamedEntities[] {
  const { databases } = catalog;
  const names = new Set(listNames(text));
  // The iteration also visits the names that it adds.
  for (const name of names)
    for (const { functions } of databases)
      for (const inner of listNames(functions.get(name)?.body ?? '')) names.add(inner);
  return databases.map(({ name, tables, functions }) => ({
    database: name,
    tables: [...names].flatMap((each) => tables.get(each) ?? []),
    functions: [...names].flatMap((each) => functions.get(each) ?? []),
  }));
}

export interface Template {
  template: string;
  /** With the tables named as in `template`. */
  databases: NamedEntities[];
  /** Returns the literal or the table name that a placeholder stands for. Any other value is returned unchanged. */
  resolveLiteral: (value: string) => string;
}

export function createTemplate(source: Source): Template {
  const originals = new Map<string, string>();
  function recordPlaceholder(placeholder: string, value: string): string {
    originals.set(placeholder, value);
    return placeholder;
  }
  const extractLiteral = (value: string): string =>
    recordPlaceholder(new Date(PLACEHOLDER_DAY + originals.size).toISOString(), value);
  const text = source.text.replace(LITERALS, (token, time?: string, string?: string) =>
    time ? `datetime(${extractLiteral(time)})` : string ? `"${extractLiteral(readString(string))}"` : token,
  );

  const entities = findNamedEntities(source);
  // A stored function's body has the real names.
  const canRename = entities.every(({ functions }) => functions.length === 0);
  const aliases = new Map<string, string>();
  const getAlias = (name: string): string =>
    canRename && NUMBERED_TABLE.test(name)
      ? aliases.getOrInsertComputed(name, () => recordPlaceholder(`SandboxTable_${aliases.size}`, name))
      : name;
  const databases = entities.map((entity) => ({
    ...entity,
    tables: entity.tables.map(({ name, columns }) => ({ name: getAlias(name), columns })),
  }));
  return {
    template: aliases.size > 0 ? replaceNames(text, (name) => aliases.get(name)) : text,
    databases,
    resolveLiteral: (value) => originals.get(value) ?? value,
  };
}
