// Runs the code blocks of one page in order, in a namespace and a working directory of its own.
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect } from 'vitest';
import { parse } from 'yaml';
import { Rule, WAIT_OPTIONS } from '../e2e/support/rule.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { runProcess } from '../sandbox/processes.ts';
import { getStatementKind } from '../unit/kusto-grammar.ts';
import { listCodeBlocks } from './markdown.ts';

const EXAMPLE_ENDPOINT = 'https://example.eastus.kusto.windows.net';
/** The tables and functions that the manual's examples create. */
const ENTITY_NAME = /\bHost(?:Hourly|Daily|Now)\w*/g;
/** The first line of a `yaml` or `diff` block, which names its file. */
const FILE_HEADER = /^# (\S+)\n/;

export const getNamespace = (page: string): string => basename(page, '.md');

export class Guide {
  /** Pairs of a page's text and its replacement in the sandbox. */
  replacements: [string | RegExp, string][];
  namespace;
  #blocks;
  #directory;
  #entitySuffix;
  #environment;
  #processEnvironment;

  constructor(page, environment, plugin) {
    this.namespace = getNamespace(page);
    this.replacements = [
      [EXAMPLE_ENDPOINT, environment.kusto.url],
      [/--timeout=\w+/g, `--timeout=${WAIT_OPTIONS.timeoutMs}ms`],
    ];
    this.#blocks = listCodeBlocks(page);
    this.#directory = join(environment.cluster.directory, this.namespace);
    this.#entitySuffix = `_${this.namespace.replaceAll('-', '_')}`;
    this.#environment = environment;
    this.#processEnvironment = {
      ...plugin.env,
      ...environment.cluster.env,
      KUBECONFIG: environment.cluster.kubeconfigFor({ namespace: this.namespace }),
    };
    mkdirSync(join(this.#directory, 'rules'), { recursive: true });
    symlinkSync(join(repositoryRoot, 'manifests'), join(this.#directory, 'manifests'));
  }

  get remainingBlocks() {
    return this.#blocks;
  }

  /** Applies `replacements`, and adds this guide's suffix to each entity name, so that guides can share a database. */
  localizeText(text) {
    return this.replacements
      .reduce((result, [original, replacement]) => result.replaceAll(original, replacement), text)
      .replaceAll(ENTITY_NAME, (name) => (name.endsWith(this.#entitySuffix) ? name : name + this.#entitySuffix));
  }

  /** Gives each manifest an ingestionDelay that makes `time` its present, so that it has few and fixed windows. */
  setRuleTime(time) {
    const delaySeconds = Math.floor((Date.now() - Date.parse(time)) / 1000);
    this.replacements.push(['  database: Metrics\n', `$&  ingestionDelay: ${delaySeconds}s\n`]);
  }

  getRule(name, namespace = this.namespace) {
    const { cluster, operator } = this.#environment;
    const rulesPath = `/apis/adx-mon.azure.com/v1/namespaces/${namespace}/summaryrules`;
    return new Rule({ cluster, operator, rulesPath }, name, undefined);
  }

  async createRule(manifest, namespace = this.namespace) {
    const rule = this.getRule(manifest.metadata.name, namespace);
    const { status, body } = await this.#environment.cluster.request('POST', rule.site.rulesPath, manifest);
    expect(status, body.message).toBe(201);
    return rule;
  }

  /** Writes a block to the file that its header names, and returns the parsed content. */
  writeFile(block) {
    const text = this.localizeText(block);
    writeFileSync(join(this.#directory, FILE_HEADER.exec(text)[1]), text);
    return parse(text);
  }

  runKusto(text) {
    return this.#environment.database.run(this.localizeText(text));
  }

  async runShell(script, { exitCode = 0, input = '' } = {}) {
    const result = await runProcess('sh', ['-ec', `cd "$0"\n${this.localizeText(script)}`, this.#directory], {
      env: this.#processEnvironment,
      input,
    });
    expect(result.code, `${script}\n${result.stdout}${result.stderr}`).toBe(exitCode);
    return result.stdout.replaceAll(this.#entitySuffix, '');
  }

  /** Removes the page's next block, which must be in `language`, and returns its text. */
  takeBlock(language) {
    const block = this.#blocks.shift();
    expect(block?.language, block?.text).toBe(language);
    return block.text;
  }

  writeNextFile() {
    return this.writeFile(this.takeBlock('yaml'));
  }

  applyNextDiff() {
    const diff = this.localizeText(this.takeBlock('diff'));
    const path = join(this.#directory, FILE_HEADER.exec(diff)[1]);
    const lines = diff.trimEnd().split('\n').slice(1);
    const [before, after] = ['+', '-'].map((excluded) =>
      lines.flatMap((line) => (line.startsWith(excluded) ? [] : line.slice(1))).join('\n'),
    );
    const content = readFileSync(path, 'utf8');
    expect(content).toContain(before);
    writeFileSync(path, content.replace(before, after));
  }

  runNextShell(options?) {
    return this.runShell(this.takeBlock('sh'), options);
  }

  /** Microsoft's grammar must also accept the block, since the stand-in matches commands by pattern. */
  runNextKusto() {
    const text = this.takeBlock('kusto');
    expect(getStatementKind(text), text).not.toBe('');
    return this.runKusto(text);
  }

  /** Sample output must be the real output, or its start if the sample ends with `...`. */
  expectNextOutput(output) {
    const [sample, rest] = this.takeBlock('text').split(/^\.{3}$/m);
    expect(output.replaceAll(this.namespace, 'default').slice(0, rest && sample.length)).toBe(sample);
  }

  /** Removes the next blocks without running them. Each must contain its marker. */
  skipBlocks(...markers) {
    for (const marker of markers) expect(this.#blocks.shift()?.text).toContain(marker);
  }
}
