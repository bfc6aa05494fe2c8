import { parseArgs } from 'node:util';
import { getErrorMessage } from '../src/model/text.ts';
import type { Scenario } from './scenario.ts';

export interface Plan {
  scenario: Scenario;
  cases: Record<string, number>[];
}

const formatFlag = (size: string): string => size.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
const formatFlags = (scenarios: Scenario[]): string[] =>
  scenarios.flatMap(({ sizes }) => Object.keys(sizes).map(formatFlag));

function formatUsage(scenarios: Scenario[]): string {
  const entries = scenarios.map(({ name, about, sizes, onlyWhenNamed }) => {
    const defaults = Object.entries(sizes)
      .map(([size, values]) => `--${formatFlag(size)} ${values.join()}`)
      .join(' ');
    return `  ${name.padEnd(12)}${about}${onlyWhenNamed ? ' (only when named)' : ''}\n${' '.repeat(14)}${defaults}`;
  });
  return [
    'Usage: npm run bench -- [SCENARIO...] [--SIZE N[,N...]]',
    'Every combination of sizes is run. CPU and memory figures need Linux.',
    '',
    ...entries,
  ].join('\n');
}

function parseNumbers(flag: string, text: string): number[] {
  if (!/^[1-9]\d*(,[1-9]\d*)*$/.test(text))
    throw new Error(`--${flag} takes whole numbers above 0, separated by commas`);
  return text.split(',').map(Number);
}

function plan(scenario: Scenario, given: Record<string, unknown>): Plan {
  let cases: Plan['cases'] = [{}];
  for (const [size, defaults] of Object.entries(scenario.sizes)) {
    const text = given[formatFlag(size)];
    const values = typeof text === 'string' ? parseNumbers(formatFlag(size), text) : defaults;
    cases = cases.flatMap((earlier) => values.map((value) => ({ ...earlier, [size]: value })));
  }
  return { scenario, cases };
}

/** Returns the `plans` to run, or a `message` to print and an `exitCode`. */
export function readArguments(
  args: string[],
  scenarios: Scenario[],
): { plans?: Plan[]; message?: string; exitCode?: number } {
  if (args.includes('--help')) return { message: formatUsage(scenarios), exitCode: 0 };
  try {
    const options = Object.fromEntries(formatFlags(scenarios).map((flag) => [flag, { type: 'string' as const }]));
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    const named = positionals.map((name) => {
      const found = scenarios.find((scenario) => scenario.name === name);
      if (!found) throw new Error(`there is no scenario "${name}"`);
      return found;
    });
    const chosen = named.length > 0 ? named : scenarios.filter(({ onlyWhenNamed }) => !onlyWhenNamed);
    const unused = Object.keys(values).find((flag) => !formatFlags(chosen).includes(flag));
    if (unused) throw new Error(`no chosen scenario takes --${unused}`);
    return { plans: chosen.map((scenario) => plan(scenario, values)) };
  } catch (error) {
    return { message: `bench: ${getErrorMessage(error)}\nSee npm run bench -- --help.`, exitCode: 2 };
  }
}
