// The stored functions that a body calls.
import type { Reads, Rule } from '../../model/api/rule.ts';
import type { StoredFunction } from '../../model/ledger/rows.ts';
import { computeDigest } from '../../model/text.ts';
import { type Token, tokenizeKql } from '../syntax/lexer.ts';
import { quoteName } from '../syntax/literals.ts';
import { findReads } from './reads.ts';

const hashes = new WeakMap<Rule, { functions: readonly StoredFunction[]; hash: string }>();

/** The functions whose name occurs in `kql`, or in another of them, callees first. A column of such a name counts too. */
export function findCalledFunctions(kql: string, functions: readonly StoredFunction[]): StoredFunction[] {
  if (functions.length === 0) return [];
  const unvisited = new Map(functions.map((stored) => [stored.name, stored]));
  const called: StoredFunction[] = [];
  const visit = (text: string): void => {
    for (const { kind, value } of tokenizeKql(text)) {
      const stored = kind === 'name' ? unvisited.get(value) : undefined;
      if (!stored) continue;
      unvisited.delete(value);
      visit(stored.body);
      called.push(stored);
    }
  };
  visit(kql);
  return called;
}

/** The body, after the `called` functions as `let` statements. */
export function tokenizeExpandedBody({ body }: Rule, called: readonly StoredFunction[]): Token[] {
  const declarations = called.map((stored) => `let ${quoteName(stored.name)} = ${stored.parameters} ${stored.body};\n`);
  return tokenizeKql(declarations.join('') + body);
}

/** What the body reads, with the `called` functions expanded. */
export function findExpandedReads(rule: Rule, called: readonly StoredFunction[]): Reads {
  const windowMs = typeof rule.grid === 'number' ? rule.grid : 0;
  const plain = findReads(tokenizeKql(rule.body), rule, windowMs);
  const expanded = findReads(tokenizeExpandedBody(rule, called), rule, windowMs);
  // A view whose operators hide its table's time column is watched under its own name.
  const views = plain.sources.flatMap((source) => {
    const view = called.find(({ name }) => name === source.table && !source.usesTableFunction && !source.database);
    if (!view) return [];
    const bodies = [view, ...findCalledFunctions(view.body, called)].map(({ body }) => body);
    const names = new Set(tokenizeKql(bodies.join('\n')).map(({ value }) => value));
    return expanded.sources.some(({ table }) => names.has(table)) ? [] : [source];
  });
  const readsThroughFunction = called.some(
    ({ name, body }) => name !== rule.table && tokenizeKql(body).some(({ value }) => value === rule.table),
  );
  return {
    ...expanded,
    sources: [...expanded.sources, ...views],
    usesWindow: plain.usesWindow,
    ownTable: plain.ownTable || expanded.ownTable,
    ownTableInFunction: (expanded.ownTable && readsThroughFunction) || undefined,
    batchable: plain.batchable && !expanded.ownTable && !expanded.columnsMayVary,
  };
}

/** A digest of the functions that the rule calls, which ignores layout and comments. Empty if it calls none. */
export function hashCalledFunctions(rule: Rule, functions: readonly StoredFunction[]): string {
  if (functions.length === 0) return '';
  const cached = hashes.get(rule);
  if (cached?.functions === functions) return cached.hash;
  const called = findCalledFunctions(rule.body, functions).map(({ name, parameters, body }) => [
    name,
    tokenizeKql(parameters + body).map(({ text }) => text),
  ]);
  const hash = called.length === 0 ? '' : computeDigest(called, 8);
  hashes.set(rule, { functions, hash });
  return hash;
}
