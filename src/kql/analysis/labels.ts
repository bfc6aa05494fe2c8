import type { Labels } from '../../model/api/rule.ts';
import { type Token, usesName } from '../syntax/lexer.ts';

export function getLabelVariable(label: string): string {
  return label.startsWith('_') ? label : `_${label}`;
}

/** The labels that a query reads, as [variable, value] in a stable order. */
export function findUsedLabels(tokens: readonly Token[], labels: Labels): [string, string][] {
  return Object.entries(labels)
    .map(([label, value]): [string, string] => [getLabelVariable(label), value])
    .filter(([variable]) => usesName(tokens, variable))
    .sort(([a], [b]) => (a < b ? -1 : 1));
}

/** Only a label that the query reads, or whose value it holds as a literal, can tell its rows from another cluster's. */
export function findLabelsInUse(tokens: readonly Token[], labels: Labels): Labels {
  const isInUse = ([label, value]: [string, string]): boolean =>
    usesName(tokens, getLabelVariable(label)) ||
    tokens.some((token) => token.kind === 'string' && token.value === value);
  return Object.fromEntries(Object.entries(labels).filter(isInUse));
}

/** Reads the items of --cluster-labels, each `name=value`. Throws on anything that could not become a variable. */
export function parseLabels(items: readonly string[]): Labels {
  const byVariable = new Map<string, [string, string]>();
  for (const item of items) {
    const [, name, value] = /^([^=]*[^=\s])\s*=\s*([^]*)$/.exec(item.trim()) ?? [];
    if (name === undefined || value === undefined)
      throw new Error(`${JSON.stringify(item)} is not of the form name=value`);
    if (/^[^\s;]*([\s;]+[\w./-]+=[^\s;]*)+$/.test(value))
      throw new Error(`${JSON.stringify(item)} holds more than one label; separate them with commas`);
    const variable = getLabelVariable(name);
    if (variable === '_startTime' || variable === '_endTime')
      throw new Error(`the label ${name} would hide the window's ${variable}`);
    if ((byVariable.get(variable)?.[1] ?? value) !== value)
      throw new Error(`${JSON.stringify(variable)} is given two values`);
    byVariable.set(variable, [name, value]);
  }
  return Object.fromEntries(byVariable.values());
}

/** The items of a flag that is repeatable and comma-separated. A comma inside a label's value stays there. */
export function splitLabels(text: string): string[] {
  return text.split(/,(?=[^,=]*=|\s*$)/).filter((item) => item.trim() !== '');
}
