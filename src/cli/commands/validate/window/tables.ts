// Traces tabular expressions from their sources to the result.
import { findChild, getChildren, type Syntax } from '../language/syntax.ts';
import { recordSteps } from '../step-limit.ts';
import { applyAssignments, applyMakeSeries, applyProject, applyRename, applySummarize } from './columns.ts';
import { type Flow, createFlow, getSourceName, groupFlow, markTotalled, withBounds, withColumn } from './flow.ts';
import { joinFlows } from './joins.ts';
import { extractBounds, evaluateScalar, isAlwaysFalse } from './scalars.ts';
import { declareNames, expandLocalCall, type Scope } from './scope.ts';
import { createTwoSidedBounds, createUnknownValue } from './values.ts';

const STEPS_PER_FLOW = 20;
const MAY_FILTER = ['EvaluateOperator', 'InvokeOperator', 'MvApplyOperator', 'ScanOperator'];

export function analyzeStatements(statements: readonly Syntax[], scope: Scope): Flow[] {
  const result = statements.findLast(({ kind }) => kind === 'ExpressionStatement');
  const before = statements.filter(({ offset }) => offset < (result?.offset ?? 0));
  return analyzeTabularExpression(findChild(result, 'Expression'), declareNames(before, scope));
}

/** `input` is what is piped in. */
export function analyzeTabularExpression(node: Syntax | undefined, scope: Scope, input?: Flow[]): Flow[] {
  const flows = node ? traceExpression(node, scope, input) : [];
  recordSteps(STEPS_PER_FLOW * (1 + flows.length));
  return flows;
}

function traceExpression(node: Syntax, scope: Scope, input?: Flow[]): Flow[] {
  const { kind } = node;
  if (kind === 'PipeExpression')
    return analyzeTabularExpression(
      findChild(node, 'Operator'),
      scope,
      analyzeTabularExpression(findChild(node, 'Expression'), scope, input),
    );
  if (kind === 'SimpleNamedExpression') return analyzeTabularExpression(findChild(node, 'Expression'), scope);
  if (kind === 'MacroExpandOperator') return analyzeStatements(getChildren(node, 'StatementList'), scope);
  if (kind === 'UnionOperator')
    return [
      ...(input ?? []),
      ...getChildren(node, 'Expressions').flatMap((leg) => analyzeTabularExpression(leg, scope)),
    ].filter(({ source, bounds }) => bounds.length > 0 || !scope.isEmptySource(getSourceName(source)));
  if (kind === 'SearchOperator' || kind === 'FindOperator') {
    const named = getChildren(findChild(node, 'InClause'), 'Expressions').flatMap((table) =>
      analyzeTabularExpression(table, scope),
    );
    return (input ?? (named.length > 0 ? named : [createFlow(node)])).map((flow) => applyFilter(node, scope, flow));
  }
  if (input && kind.endsWith('Operator')) return applyOperator(node, scope, input);
  if (kind.endsWith('Operator') || kind === 'DataTableExpression') return [createGeneratedFlow(node, scope)];
  const body = expandLocalCall(node, scope);
  if (body) return analyzeTabularExpression(body.node, body.scope);
  const binding = scope.names.get(node.name ?? '');
  if (binding) return (binding.flows ??= analyzeTabularExpression(binding.node, binding.scope));
  return [passToFunction(node, scope, createFlow(node))];
}

function createGeneratedFlow(node: Syntax, scope: Scope): Flow {
  if (node.kind === 'PrintOperator') return applyAssignments(getChildren(node, 'Expressions'), scope, createFlow());
  return withColumn(
    createFlow(),
    findChild(node, 'Name')?.name ?? '',
    createUnknownValue([evaluateScalar(node, scope)]),
  );
}

/** Opaque code that receives a window variable is assumed to filter by it. */
function passToFunction(node: Syntax, scope: Scope, flow: Flow): Flow {
  const { usesWindow } = evaluateScalar(node.kind === 'PathExpression' ? findChild(node, 'Selector') : node, scope);
  return usesWindow ? withBounds(flow, createTwoSidedBounds(node)) : flow;
}

function applyOperator(node: Syntax, scope: Scope, input: Flow[]): Flow[] {
  const each = (step: (flow: Flow) => Flow): Flow[] => input.map(step);
  const expressions = getChildren(node, 'Expressions');
  switch (node.kind) {
    case 'FilterOperator':
      return isAlwaysFalse(findChild(node, 'Condition')) ? [] : each((flow) => applyFilter(node, scope, flow));
    case 'TakeOperator':
      return findChild(node, 'Expression')?.literal === 0 ? [] : input;
    case 'GetSchemaOperator':
      return [];
    case 'ProjectOperator':
    case 'ProjectKeepOperator':
    case 'ProjectAwayOperator':
      return each((flow) => applyProject(node, scope, flow));
    case 'ProjectRenameOperator':
      return each((flow) => applyRename(expressions, scope, flow));
    case 'ExtendOperator':
    case 'SerializeOperator':
      return each((flow) => applyAssignments(expressions, scope, flow));
    case 'MvExpandOperator':
      return each((flow) =>
        applyAssignments(
          expressions.flatMap((item) => getChildren(item, 'Expression')),
          scope,
          flow,
        ),
      );
    case 'SummarizeOperator':
      return each((flow) =>
        applySummarize(
          node,
          getChildren(findChild(node, 'ByClause'), 'Expressions'),
          getChildren(node, 'Aggregates'),
          scope,
          flow,
        ),
      );
    case 'DistinctOperator':
      return each((flow) => applySummarize(node, expressions, [], scope, flow));
    case 'CountOperator':
      return each((flow) => markTotalled(applySummarize(node, [], [], scope, flow)));
    case 'TopOperator':
    case 'TopHittersOperator':
    case 'TopNestedOperator':
      return each((flow) =>
        groupFlow(
          flow,
          node.children
            .flatMap((clause) => getChildren(clause, 'OfExpression'))
            .map((key) => evaluateScalar(key, scope, flow)),
        ),
      );
    case 'MakeSeriesOperator':
      return each((flow) => applyMakeSeries(node, scope, flow));
    case 'JoinOperator':
    case 'LookupOperator':
      return joinFlows(node, input, analyzeTabularExpression(findChild(node, 'Expression'), scope));
    case 'PartitionOperator': {
      const operand = findChild(node, 'Operand');
      const subquery = findChild(operand, 'Subquery');
      return subquery
        ? analyzeTabularExpression(subquery, scope, input)
        : each((flow) => passToFunction(node, scope, flow));
    }
    case 'AsOperator':
      scope.names.set(findChild(node, 'Name')?.name ?? '', { scope, flows: input });
      return input;
    case 'InvokeOperator': {
      const call = findChild(node, 'Function');
      const body = call && expandLocalCall(call, scope, undefined, input);
      if (body) return analyzeTabularExpression(body.node, body.scope);
    }
  }
  if (!MAY_FILTER.includes(node.kind)) return input;
  // These may add columns too.
  return each((flow) => passToFunction(node, scope, { ...flow, projection: undefined }));
}

function applyFilter(node: Syntax, scope: Scope, flow: Flow): Flow {
  return withBounds(flow, extractBounds(findChild(node, 'Condition'), scope, flow));
}
