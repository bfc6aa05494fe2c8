import { Command, Option } from 'commander';
import { applyMutation, GUARDS, getExpectedSymptom, needsHistorySeeds, needsRewriteSeeds } from './mutations.ts';

/** Runs that end at a limit are not checked to the end, so their share is bounded. About 0.1% is usual. */
const MAX_LIMITED_SHARE = 0.003;
/** Added to that share, so that a short run does not fail by chance. */
const LIMITED_RUN_ALLOWANCE = 2;

const options = new Command('npm run simulate --')
  .option('--seeds <count>', 'how many seeds to run', Number, 1000)
  .option('--from <seed>', 'the first seed', Number, 1)
  .option('--replay <seed>', 'run one seed and print all that happens', Number)
  .option('--verbose', 'in a replay, also print each call to Kusto')
  .option('--rewrites', 'run only the seeds whose users mostly edit, purge and recompute')
  .option('--history', 'run only the seeds whose users run a chain of rules with spec.history')
  .option('--reached', 'list the faults and rare paths that the seeds reached')
  .addOption(
    new Option('--without <guard>', 'take a guard out, and stop at the first seed that shows it').choices(GUARDS),
  )
  .parse()
  .opts<{
    seeds: number;
    from: number;
    replay?: number;
    verbose?: boolean;
    reached?: boolean;
    rewrites?: boolean;
    history?: boolean;
    without?: string;
  }>();

if (options.without) applyMutation(options.without);
const { simulateSeed: simulate } = await import('./simulate.ts');
const { isHistorySeed, isRewriteSeed } = await import('./world.ts');
const runsRewriteSeedsOnly = options.rewrites || needsRewriteSeeds(options.without ?? '');
const runsHistorySeedsOnly = options.history || needsHistorySeeds(options.without ?? '');

const [first, count] = options.replay === undefined ? [options.from, options.seeds] : [options.replay, 1];
const total = { seeds: 0, failed: 0, limited: 0, writes: 0, events: 0 };
const limited: string[] = [];
const reached = new Set<string>();
for (let seed = first; seed < first + count; seed += 1) {
  // Rewrite seeds have too few faults to test the other guards.
  if (
    options.replay === undefined &&
    (options.rewrites || options.without) &&
    isRewriteSeed(seed) !== runsRewriteSeedsOnly
  )
    continue;
  if (
    options.replay === undefined &&
    (options.history || options.without) &&
    isHistorySeed(seed) !== runsHistorySeedsOnly
  )
    continue;
  const { violations, limit, marks, writes, events } = await simulate(seed, {
    trace: options.replay === undefined ? undefined : console.log,
    verbose: options.verbose,
    preconditions: options.without !== 'precondition',
  });
  Object.assign(total, {
    seeds: total.seeds + 1,
    failed: total.failed + Math.sign(violations.length),
    limited: total.limited + Number(limit !== undefined),
    writes: total.writes + writes,
    events: total.events + events,
  });
  for (const mark of marks) reached.add(mark);
  if (limit !== undefined) limited.push(`seed ${seed} ended at a limit: ${limit}`);
  if (violations.length === 0) continue;
  console.log(
    `seed ${seed}: ${violations.join('; ')}\n  replay: npm run simulate -- --replay ${seed}${options.without ? ` --without ${options.without}` : ''}`,
  );
  if (options.without && violations.some((violation) => violation.includes(getExpectedSymptom(options.without ?? ''))))
    break;
}
console.log(
  `${total.seeds} seeds, ${total.writes} writes, ${total.events} events: ${total.failed} failed, ${total.limited} ended at a documented limit`,
);
for (const line of limited) console.log(line);
const maxLimitedCount = LIMITED_RUN_ALLOWANCE + Math.floor(MAX_LIMITED_SHARE * total.seeds);
const hasTooManyLimited = total.limited > maxLimitedCount;
if (hasTooManyLimited) console.log(`too many runs ended at a limit: ${total.limited}, of at most ${maxLimitedCount}`);
if (options.reached) console.log([...reached].sort().join('\n'));
process.exitCode = total.failed > 0 || hasTooManyLimited || total.seeds === 0 ? 1 : 0;
