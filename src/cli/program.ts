// The command line. Each command is imported when it runs, so that --help stays quick.
import { Command, CommanderError, InvalidArgumentError, Option } from 'commander';
import { MINUTE, parseDuration } from '../model/time/duration.ts';
import { getErrorMessage } from '../model/text.ts';
import { VERSION } from '../model/version.ts';
import { parseLabels, splitLabels } from '../kql/analysis/labels.ts';
import { addTrustedHosts } from '../kusto/client/trusted-hosts.ts';
import { addEndpoints } from './arguments/endpoints.ts';
import { EXIT, UsageError } from './errors.ts';
import { parseTimeArgument } from './arguments/time-argument.ts';
import { escapeControlCharacters, printWarning } from './output/terminal.ts';

const TIMES =
  "\nTIME is a date (2026-01-31, midnight in the rule's time zone), an RFC 3339\ntime, now, or a span back from now (30d, 12h).";

function createArgumentParser<Value>(
  parse: (text: string, earlier?: Value) => Value,
): (text: string, earlier?: Value) => Value {
  return (text, earlier) => {
    try {
      return parse(text, earlier);
    } catch (error) {
      throw new InvalidArgumentError(`${getErrorMessage(error)}.`);
    }
  };
}

const createTimeOption = (flags: string, description: string): Option =>
  new Option(flags, description).argParser(createArgumentParser((text) => parseTimeArgument(text, Date.now())));
const createFromOption = (): Option => createTimeOption('--from <time>', 'start of the range, inclusive');
const to = (): Option => createTimeOption('--to <time>', 'end of the range, exclusive (default: now)');
const wait = (): Option => new Option('--wait', 'show progress until it ends; exit with 1 if it fails');
const createTimeoutOption = (): Option =>
  new Option('--timeout <duration>', 'with --wait: stop waiting after this long').argParser(parseDurationArgument);
const replaceWhere = (): Option =>
  new Option('--replace-where <kql>', "the predicate that picks one window's rows (default: the rule's)");
const acceptLoss = (): Option =>
  new Option(
    '--accept-loss',
    'also write windows whose source may have lost rows, and replace foreign rows and rows under a materialized view',
  );
const createOutputOption = (): Option =>
  new Option('-o, --output <format>', 'print data for programs').choices(['json', 'yaml']);
const createRecursiveOption = (): Option => new Option('-R, --recursive', 'also read subdirectories');
const createFilesOption = (): Option =>
  new Option('-f, --filename <path>', 'a file, a directory, or - for standard input; repeatable').argParser(
    (path: string, earlier?: string[]) => [...(earlier ?? []), path],
  );
const createLabelsOption = (): Option =>
  new Option('--cluster-labels <k=v>', "the operator's labels; repeatable or comma-separated").argParser(
    createArgumentParser((text, earlier: ReturnType<typeof parseLabels> = {}) =>
      parseLabels([...Object.entries(earlier).map((pair) => pair.join('=')), ...splitLabels(text)]),
    ),
  );
const createEndpointsOption = (): Option =>
  new Option('--kusto-endpoints <db=url>', 'a database and its cluster; repeatable or comma-separated').argParser(
    createArgumentParser(addEndpoints),
  );
const createTrustedHostsOption = (): Option =>
  new Option('--kusto-trusted-hosts <hosts>', "exact hosts outside Kusto's domains that may get your token").argParser(
    createArgumentParser<string[]>(addTrustedHosts),
  );
const formatExamples = (...lines: string[]): string =>
  `\nExamples:\n${lines.map((line) => `  kubectl summaryrule ${line}`).join('\n')}`;

function parseWholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('Give a whole number.');
  return Number(text);
}

function parseDurationArgument(text: string): number {
  const ms = parseDuration(text);
  if (!ms) throw new InvalidArgumentError('Give a duration such as 90s or 2h.');
  return ms;
}

function addReadingCommands(program: Command, finish: (code: number) => void): void {
  program
    .command('validate')
    .summary('find mistakes in manifests')
    .description(
      'Checks the fields and the KQL of SummaryRules, offline unless you give --online. Exits with 1 if it finds an error.',
    )
    .addOption(createFilesOption().makeOptionMandatory())
    .addOption(createRecursiveOption())
    .addOption(createLabelsOption())
    .option('--strict', 'fail on warnings too')
    .option('--explain', 'also show what each rule watches, waits for and scans')
    .option('--online', 'also check tables, columns and functions against Kusto')
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .option('--save-schema <file>', 'with --online: write the file that --schema reads')
    .addOption(new Option('--schema <file>', 'as --online, but against a saved schema').conflicts('online'))
    .addOption(createOutputOption().choices(['json', 'yaml', 'github']))
    .addHelpText(
      'after',
      formatExamples(
        'validate -f rules/ --cluster-labels region=westeurope',
        'validate -f rules/ --explain',
        'validate -f rules/ --schema schema.json -o github',
      ),
    )
    .action(async (_, command: Command) =>
      finish(await (await import('./commands/validate/command.ts')).runValidateCommand(command.optsWithGlobals())),
    );

  program
    .command('plan')
    .summary('show which windows would run, and the query')
    .description(
      'Shows what the operator would do with a rule in the cluster, or with rules in files as if they were new. With --diff, shows what applying the files would fill and rewrite, down the whole chain. It changes nothing.',
    )
    .argument('[name]', 'a rule in the cluster')
    .addOption(createFilesOption())
    .addOption(createRecursiveOption())
    .addOption(createLabelsOption())
    .addOption(new Option('--diff', "with -f: compare the files with the cluster's rules").conflicts('window'))
    .option('--prune', "with --diff: count the other rules in the files' namespaces as deleted")
    .option('-l, --selector <selector>', 'with --prune: only the rules with these labels')
    .addOption(createTimeOption('--window <time>', 'show the query for the window that holds this time'))
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addOption(createOutputOption().choices(['json', 'yaml', 'markdown']))
    .addHelpText(
      'after',
      `${TIMES}\n${formatExamples('plan -f rule.yaml', 'plan -f rules/ --diff -o markdown', 'plan cpu-hourly --window 2026-01-31')}`,
    )
    .action(async (name: string | undefined, _, command: Command) =>
      finish(await (await import('./commands/plan/command.ts')).runPlanCommand(name, command.optsWithGlobals())),
    );

  program
    .command('status')
    .summary("list rules, or show one rule's timeline")
    .description(
      'Lists rules with their health and lag. With a name, shows a timeline, the failures and what to do about them.',
    )
    .argument('[name]', 'one rule')
    .option('-A, --all-namespaces', 'list the rules of every namespace')
    .option('-l, --selector <labels>', 'list only rules with these labels')
    .option('--unhealthy', 'list only rules that need a look')
    .addOption(createTimeOption('--from <time>', 'where the timeline starts'))
    .addOption(createTimeOption('--to <time>', 'where the timeline ends'))
    .addOption(createOutputOption())
    .addHelpText('after', `${TIMES}\n${formatExamples('status -A', 'status cpu-hourly --from 2d')}`)
    .action(async (name: string | undefined, _, command: Command) =>
      (await import('./commands/status/command.ts')).runStatusCommand(name, command.optsWithGlobals()),
    );
}

/** A command that takes the names of rules, or picks them as kubectl does. */
function addSelectionCommand(program: Command, name: string, description: string): Command {
  return program
    .command(name)
    .description(description)
    .argument('[names...]', 'the rules')
    .option('-l, --selector <labels>', 'in place of names: the rules with these labels')
    .option('-A, --all-namespaces', 'in place of names: the rules of every namespace');
}

/** These sign in to Kusto as the user, and only read. */
function addKustoCommands(program: Command, finish: (code: number) => void): void {
  program
    .command('preview')
    .description("show one window's rows without writing them")
    .argument('[name]', 'a rule in the cluster')
    .addOption(createFilesOption())
    .addOption(createRecursiveOption())
    .addOption(createTimeOption('--window <time>', 'the window that holds this time (default: the last closed one)'))
    .option('--limit <n>', 'rows to show', parseWholeNumber, 10)
    .addOption(new Option('--query', 'print the read-only query, and do not call Kusto').conflicts('output'))
    .addOption(new Option('--existing', "show the table's rows that a Replace would delete").conflicts('query'))
    .addOption(replaceWhere().implies({ existing: true }).conflicts('query'))
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addOption(createLabelsOption())
    .addOption(createOutputOption())
    .addHelpText(
      'after',
      `${TIMES}\n${formatExamples('preview cpu-hourly --window 2d', 'preview -f rule.yaml --query')}`,
    )
    .action(async (name: string | undefined, _, command: Command) =>
      finish(await (await import('./commands/preview/command.ts')).runPreviewCommand(name, command.optsWithGlobals())),
    );

  addSelectionCommand(program, 'verify', 'compare tables with their queries; exit with 1 if rows are wrong')
    .addOption(createFromOption().makeOptionMandatory())
    .addOption(to())
    .option('--upstream', 'also verify the rules that write the input, over the time that the range reads')
    .option('--strict', 'fail on outdated windows that differ too')
    .addOption(replaceWhere())
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addOption(createLabelsOption())
    .addOption(createOutputOption())
    .addHelpText(
      'after',
      `${TIMES}\n${formatExamples('verify cpu-hourly --from 7d', 'verify cpu-daily --from 2d --upstream', 'verify -l team=web --from 2026-01-01 --to 2026-02-01')}`,
    )
    .action(async (names: string[], _, command: Command) =>
      finish(await (await import('./commands/verify/command.ts')).runVerifyCommand(names, command.optsWithGlobals())),
    );

  program
    .command('view')
    .description("print a stored function that returns a rule's table up to the present")
    .argument('<name>', 'the rule')
    .option('--function-name <name>', "the function's name (default: the table's, followed by Fresh)")
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addHelpText('after', formatExamples('view cpu-hourly', 'view cpu-hourly --function-name CpuNow'))
    .action(async (name: string, _, command: Command) =>
      finish(await (await import('./commands/view.ts')).runViewCommand(name, command.optsWithGlobals())),
    );

  program
    .command('history')
    .description("list a rule's latest commands, with rows, time, CPU and errors")
    .argument('<name>', 'the rule')
    .option('--limit <n>', 'commands to show', parseWholeNumber, 20)
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addOption(createOutputOption())
    .action(async (name: string, _, command: Command) =>
      (await import('./commands/runs/history.ts')).runHistoryCommand(name, command.optsWithGlobals()),
    );

  program
    .command('top')
    .description('list the rules that cost Kusto most')
    .option('-A, --all-namespaces', 'list the rules of every namespace')
    .option('-l, --selector <labels>', 'list only rules with these labels')
    .addOption(createTimeOption('--from <time>', 'count commands that ran since then (default: 1d)'))
    .addOption(
      new Option('--sort-by <figure>', 'what to rank by; cpu is that of live work and checks')
        .choices(['cpu', 'backfill', 'total', 'time', 'rows', 'errors'])
        .default('cpu'),
    )
    .option('--limit <n>', 'rules to show', parseWholeNumber, 20)
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addOption(createOutputOption())
    .addHelpText('after', formatExamples('top -A --from 7d', 'top --sort-by errors'))
    .action(async (_, command: Command) =>
      finish(await (await import('./commands/runs/top.ts')).runTopCommand(command.optsWithGlobals())),
    );
}

function addChangingCommands(program: Command, finish: (code: number) => void): void {
  addSelectionCommand(program, 'backfill', 'run rules over a range of history')
    .addOption(createFromOption().makeOptionMandatory())
    .addOption(to())
    .option('--max-in-flight <n>', 'commands to run at once (default: 1)', parseWholeNumber)
    .option('--on-existing <what>', 'for windows already written: Skip (the default), Append or Replace')
    .addOption(replaceWhere())
    .addOption(acceptLoss())
    .option('--backdate', "date each extent at its window's start")
    .option('--request-id <id>', 'name the request (default: a new id)')
    .option('--force', 'displace a request that is still running')
    .addOption(wait())
    .addOption(createTimeoutOption())
    .addOption(new Option('--dry-run', 'print a spec.backfill block and change nothing').conflicts('wait'))
    .addOption(createOutputOption())
    .addHelpText(
      'after',
      `${TIMES}\n${formatExamples('backfill cpu-hourly --from 30d --max-in-flight 8 --wait', 'backfill -l team=web --from 2026-01-01 --to 7d --dry-run')}`,
    )
    .action(async (names: string[], _, command: Command) =>
      finish(
        await (await import('./commands/backfill/command.ts')).runBackfillCommand(names, command.optsWithGlobals()),
      ),
    );

  addSelectionCommand(program, 'recompute', 'replace written rows with what the body gives now')
    .addOption(createFromOption())
    .addOption(to())
    .addOption(new Option('--stale', 'in place of a range: the stale windows').conflicts(['from', 'to']))
    .addOption(
      new Option('--outdated', 'in place of a range: the windows that an earlier version wrote').conflicts([
        'from',
        'to',
      ]),
    )
    .option('--downstream', 'also recompute the rules that depend on these')
    .addOption(replaceWhere())
    .addOption(acceptLoss())
    .addOption(wait())
    .addOption(createTimeoutOption())
    .addOption(new Option('--dry-run', 'list the ranges and change nothing').conflicts('wait'))
    .addOption(createOutputOption())
    .addHelpText(
      'after',
      `${TIMES}\n${formatExamples('recompute cpu-hourly --from 7d --downstream --wait', 'recompute -A --stale --dry-run')}`,
    )
    .action(async (names: string[], _, command: Command) =>
      finish(
        await (await import('./commands/recompute/command.ts')).runRecomputeCommand(names, command.optsWithGlobals()),
      ),
    );

  addSelectionCommand(program, 'cancel', 'cancel running backfills').action(
    async (names: string[], _, command: Command) =>
      finish(await (await import('./commands/switches.ts')).runCancelCommand(names, command.optsWithGlobals())),
  );
  addSelectionCommand(program, 'suspend', 'start no new windows').action(async (names: string[], _, command: Command) =>
    finish(await (await import('./commands/switches.ts')).setSuspended(names, true, command.optsWithGlobals())),
  );
  addSelectionCommand(program, 'resume', 'let suspended rules catch up').action(
    async (names: string[], _, command: Command) =>
      finish(await (await import('./commands/switches.ts')).setSuspended(names, false, command.optsWithGlobals())),
  );

  program
    .command('resolve')
    .description('settle a write whose outcome is unknown')
    .argument('<name>', 'the rule')
    .argument('[attempts...]', 'ids, or their first characters; needed if there are several')
    .addOption(new Option('--written', 'its rows are in the table').conflicts('retry'))
    .option('--retry', 'its rows are not in the table, so write it again')
    .option('--all', 'give this answer for every such write of the rule')
    .addHelpText('after', formatExamples('resolve cpu-hourly --retry'))
    .action(async (name: string, ids: string[], _, command: Command) =>
      (await import('./commands/resolve.ts')).runResolveCommand(name, ids, command.optsWithGlobals()),
    );

  program
    .command('choose-ledger')
    .description('answer a rule that is stalled with AmbiguousLedger')
    .argument('<name>', 'the rule')
    .argument('[choice]', "own, now, or a writer id from the rule's message")
    .option('--clear', 'in place of a choice: remove the earlier answer')
    .addHelpText('after', formatExamples('choose-ledger cpu-hourly own'))
    .action(async (name: string, choice: string | undefined, _, command: Command) =>
      (await import('./commands/choose-ledger.ts')).setLedgerChoice(name, choice, command.optsWithGlobals()),
    );

  program
    .command('release')
    .summary('release the ledgers of a cluster that is gone')
    .description(
      "Lists the unreleased ledgers and standbys in a database's log whose operator has been silent for two settle times, and releases them if you confirm. It needs no Kubernetes cluster.",
    )
    .argument('<database>', 'the Kusto database')
    .addOption(createEndpointsOption())
    .addOption(createTrustedHostsOption())
    .addOption(createLabelsOption())
    .option('--table <name>', 'only the ledgers of this table')
    .addOption(
      new Option('--settle-time <duration>', "the longest --settle-time of the database's operators")
        .argParser(parseDurationArgument)
        .default(2 * MINUTE, '2m'),
    )
    .option('-y, --yes', 'do not ask for confirmation')
    .addHelpText(
      'after',
      formatExamples('release Metrics --kusto-endpoints Metrics=URL --cluster-labels region=eastus'),
    )
    .action(async (database: string, _, command: Command) =>
      finish(await (await import('./commands/release/command.ts')).releaseLedgers(database, command.optsWithGlobals())),
    );

  addSelectionCommand(program, 'take-over', 'move rules from adx-mon to this operator').action(
    async (names: string[], _, command: Command) =>
      finish(await (await import('./commands/ownership.ts')).takeOverRules(names, command.optsWithGlobals())),
  );
  addSelectionCommand(program, 'hand-back', 'suspend rules, wait for their writes, and move them to adx-mon')
    .addOption(
      new Option('--timeout <duration>', 'how long to wait for each rule (default: 1h)').argParser(
        parseDurationArgument,
      ),
    )
    .action(async (names: string[], _, command: Command) =>
      finish(await (await import('./commands/ownership.ts')).releaseRules(names, command.optsWithGlobals())),
    );
}

/** Runs one command line and gives its exit code. */
export async function runProgram(args: readonly string[]): Promise<number> {
  let exitCode: number = EXIT.ok;
  const program = new Command('kubectl summaryrule')
    .description('Check, preview, run, watch and verify SummaryRules.')
    .version(VERSION, '--version', 'print the version')
    .option('-n, --namespace <name>', "the namespace (default: the context's)")
    .option('--context <name>', 'the kubeconfig context')
    .option('--kubeconfig <path>', 'the kubeconfig file')
    .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
    .configureOutput({ outputError: (text, write) => write(escapeControlCharacters(text)) })
    .addHelpText(
      'after',
      '\nExit codes: 0 success; 1 a check, a request or a call to a server failed;\n2 the command line or a file cannot be used.',
    )
    .exitOverride();
  for (const add of [addReadingCommands, addKustoCommands, addChangingCommands])
    add(program, (code) => (exitCode = code));
  try {
    // kubectl also takes -o=json.
    await program.parseAsync(
      args.flatMap((arg) => /^(-[nofl])=([^]*)$/.exec(arg)?.slice(1) ?? arg),
      { from: 'user' },
    );
    return exitCode;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.usage;
    printWarning(`error: ${getErrorMessage(error)}`);
    return error instanceof UsageError ? EXIT.usage : EXIT.failed;
  }
}
