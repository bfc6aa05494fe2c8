import { describe, expect, test } from 'vitest';
import { renderPreview } from '../../src/cli/commands/preview/view.ts';
import { readRule } from '../../src/cli/commands/status/summary.ts';
import { renderSummaryTable } from '../../src/cli/commands/status/summary-table.ts';
import { isWithinWidth, renderTable, truncateToWidth, wrapText } from '../../src/cli/output/terminal.ts';
import { DESIRED_OWNER_ANNOTATION, OPERATOR_NAME, OWNER_ANNOTATION } from '../../src/model/api/resource.ts';
import { HEALTH_CONDITION } from '../../src/plan/ownership/adx-mon.ts';
import { createManifest } from './manifests.ts';

const toPlainText = (lines) =>
  lines.map((line) =>
    [line]
      .flat()
      .map((span) => span.text ?? span)
      .join(''),
  );

describe('a wide character takes two columns', () => {
  test('in a table', () =>
    expect(
      toPlainText(
        renderTable([
          ['東京', 'a'],
          ['Oslo', 'b'],
          ['🚀', 'c'],
        ]),
      ),
    ).toEqual(['東京   a', 'Oslo   b', '🚀     c']));

  test('in wrapped text', () => expect(wrapText('東京 大阪 Oslo', 9)).toEqual(['東京 大阪', 'Oslo']));

  test("in a preview's column name", () => {
    const name = '東京都'.repeat(3);
    const columns = [{ name }, { name: 'Text' }];
    const rows = [{ [name]: 'a', Text: 'b'.repeat(80) }];
    expect(isWithinWidth(renderPreview({ window: { closed: true }, columns, rows }, 40), 40)).toBe(true);
  });

  test('in truncated text', () =>
    expect([6, 5, 4].map((width) => truncateToWidth('東京都', width))).toEqual(['東京都', '東京…', '東…']));
});

describe('the list of rules', () => {
  const health = { reason: 'WaitingForDependency', severity: 'waiting', message: '' };
  const render = (name, width) =>
    toPlainText(
      renderSummaryTable([{ namespace: 'observability', name, interval: '1h', health, lagSeconds: 60 }], true, width),
    );

  test('has every column in a pipe', () => expect(render('cpu', Infinity)[0]).toMatch(/^NAMESPACE .* BACKFILL$/));

  test('drops empty columns to fit a terminal', () =>
    expect(render('cpu', 80)[0].split(/ +/)).toEqual(['NAMESPACE', 'NAME', 'INTERVAL', 'HEALTH', 'LAG']));

  test('gives a long name a line of its own', () => {
    const name = 'container-cpu-usage-by-namespace-hourly';
    expect(render(name, 80)).toEqual([
      'NAMESPACE/NAME',
      '  INTERVAL   HEALTH                 LAG',
      `observability/${name}`,
      expect.stringMatching(/^ {2}1h +WaitingForDependency +\S+$/),
    ]);
  });

  test('labels the values if they are too wide for one line', () => {
    const history = { status: 'False', reason: 'DependencyUnreachable' };
    const backfill = { phase: 'Running', doneWindows: 1200, totalWindows: 8760 };
    const summary = { namespace: 'shop', name: 'cpu', interval: '1h', health, staleWindows: 3, history, backfill };
    expect(toPlainText(renderSummaryTable([summary], true, 80))).toEqual([
      'shop/cpu',
      '  INTERVAL: 1h   HEALTH: WaitingForDependency   STALE: 3',
      '  HISTORY: DependencyUnreachable   BACKFILL: Running 1200/8760',
    ]);
  });
});

test.each([
  [{ [OWNER_ANNOTATION]: 'ingestor' }, 'OtherOwner'],
  [{ [OWNER_ANNOTATION]: 'ingestor', [DESIRED_OWNER_ANNOTATION]: OPERATOR_NAME }, 'TakingOver'],
  [{ [DESIRED_OWNER_ANNOTATION]: OPERATOR_NAME }, 'TakingOver'],
  [{ [OWNER_ANNOTATION]: OPERATOR_NAME }, 'TakingOver'],
])('a rule that adx-mon last ran, with the annotations %o, is %s', (annotations, expected) => {
  const { spec } = createManifest('rule');
  const status = { conditions: [{ type: HEALTH_CONDITION, status: 'True' }] };
  const object = { metadata: { namespace: 'shop', name: 'rule', generation: 1, annotations }, spec, status };
  expect(readRule(object, Date.now()).summary.health.reason).toBe(expected);
});

test.each([
  [
    'a second takeover',
    { [OWNER_ANNOTATION]: OPERATOR_NAME },
    { status: 'True', reason: 'Suspended' },
    undefined,
    'TakingOver',
  ],
  [
    'a refused takeover',
    { [OWNER_ANNOTATION]: 'ingestor', [DESIRED_OWNER_ANNOTATION]: OPERATOR_NAME },
    { status: 'False', reason: 'DatabaseNotAllowed' },
    1,
    'DatabaseNotAllowed',
  ],
])('the health during %s', (_, annotations, ready, observedGeneration, expected) => {
  const { spec } = createManifest('rule');
  const conditions = [
    { type: HEALTH_CONDITION, status: 'True' },
    { type: 'Ready', ...ready },
  ];
  const metadata = { namespace: 'shop', name: 'rule', generation: 1, annotations };
  const { summary } = readRule({ metadata, spec, status: { conditions, observedGeneration } }, Date.now());
  expect(summary.health.reason).toBe(expected);
});
