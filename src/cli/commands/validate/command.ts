import type { Labels } from '../../../model/api/rule.ts';
import { EXIT, UsageError } from '../../errors.ts';
import { formatPosition } from '../../arguments/manifests/documents.ts';
import { type FileOptions, readFiles, type SourceFile } from '../../arguments/manifests/files.ts';
import { type Format, printData } from '../../output/output.ts';
import { formatCount, type Line, printLines, applyStyle, getTerminalWidth } from '../../output/terminal.ts';
import { checkFiles, type CheckOptions, type Report, collectValidRules } from './check.ts';
import type { OnlineOptions } from './database/load.ts';
import { formatGithubAnnotation } from './github.ts';
import type { Finding } from './problem.ts';

const SEVERITY_STYLES = { error: 'red', warning: 'yellow', notice: 'cyan' } as const;

interface Options extends FileOptions, OnlineOptions {
  clusterLabels?: Labels;
  online?: boolean;
  schema?: string;
  strict?: boolean;
  explain?: boolean;
  output?: Format | 'github';
}

export async function runValidateCommand(options: Options): Promise<number> {
  if (!options.online && (options.kustoEndpoints ?? options.saveSchema))
    throw new UsageError('--kusto-endpoints and --save-schema need --online');
  const files = await Array.fromAsync(readFiles(options));
  const dataFormat = options.output === 'github' ? undefined : options.output;
  const { catalog, labels, requestStates } =
    options.online || options.schema !== undefined ? await loadCatalog(files, options) : {};
  const report = await checkFiles(files, {
    catalog,
    requestStates,
    labels: options.clusterLabels ?? labels,
    namespace: options.namespace,
    explain: options.explain || dataFormat !== undefined,
  });
  // An earlier command in the shell pipeline has probably failed.
  if (report.rules + report.otherObjects + report.errors === 0)
    throw new UsageError(`found no objects in ${options.filename.join(', ').replace(/^-$/, 'standard input')}`);
  await (dataFormat ? printData(report, dataFormat) : printReport(report, options.output === 'github'));
  return report.errors > 0 || (options.strict && report.warnings > 0) ? EXIT.failed : EXIT.ok;
}

async function printReport(report: Report, forGithub: boolean): Promise<void> {
  if (report.explanations) {
    const { renderExplanation } = await import('./explain.ts');
    const width = getTerminalWidth(process.stdout);
    printLines(report.explanations.flatMap((explanation) => renderExplanation(explanation, width)));
  }
  const findings = report.findings.map((finding) =>
    forGithub ? formatGithubAnnotation(finding, process.env.GITHUB_WORKSPACE) : renderFinding(finding),
  );
  printLines([...findings, formatSummary(report)]);
}

async function loadCatalog(files: readonly SourceFile[], options: Options): Promise<CheckOptions> {
  const [load, { Catalog }] = await Promise.all([import('./database/load.ts'), import('./database/catalog.ts')]);
  const rules = collectValidRules(files);
  const listRules = load.createRuleLister(options);
  const { schemas, labels } =
    options.schema === undefined
      ? await load.fetchSchemas(rules, options, listRules)
      : { schemas: await load.readSchemaFile(options.schema), labels: undefined };
  const usesCluster = options.online && !options.kustoEndpoints;
  const requestStates = usesCluster ? await load.fetchRequestStates(rules, listRules) : undefined;
  return { catalog: new Catalog(schemas, rules), labels, requestStates };
}

function renderFinding({ severity, message, code, ...position }: Finding): Line {
  return [
    applyStyle('bold', `${formatPosition(position)}: `),
    applyStyle(SEVERITY_STYLES[severity], severity),
    `: ${message} `,
    applyStyle('dim', `[${code}]`),
  ];
}

function formatSummary({ rules, otherObjects, errors, warnings }: Report): string {
  const others = otherObjects > 0 ? ` Skipped ${formatCount(otherObjects, 'other object')}.` : '';
  return `Checked ${formatCount(rules, 'rule')}: ${formatCount(errors, 'error')}, ${formatCount(warnings, 'warning')}.${others}`;
}
