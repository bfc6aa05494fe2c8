// CEL always terminates, but a few hundred characters can run for hours, and the evaluator has no limit of its own.
import { celEnv, celMethod, CelScalar, isCelError, parse, plan } from '@bufbuild/cel';
import type { Labels } from '../api/rule.ts';

type Expr = ReturnType<typeof parse>['expr'];
type Kind<Case> = Extract<Expr['exprKind'], { case: Case }>['value'];

/** A step is about the work of evaluating one node. */
const MAX_STEPS = 20_000;
const MAX_DEPTH = 100;
const CHARACTERS_PER_STEP = 16;
const TIME_ZONE_STEPS = 200;
const UNICODE_CLASS_STEPS = 500;
const FOLDED_RANGE_STEPS = 5000;
const TOO_DEEP = `it is nested more than ${MAX_DEPTH} levels deep`;

/** The maximum size of a value: `length` characters, or `length` items that are each no larger than `item`. */
interface Size {
  length: number;
  item?: Size;
}

type Variables = (name: string) => Size;

const SCALAR: Size = { length: 1 };

function getMaxSize(a: Size, b: Size): Size {
  return {
    length: Math.max(a.length, b.length),
    item: a.item && b.item ? getMaxSize(a.item, b.item) : (a.item ?? b.item),
  };
}

function estimateReadSteps({ length, item }: Size): number {
  return item ? length * (0.25 + estimateReadSteps(item)) : length / CHARACTERS_PER_STEP;
}

/** Sums the worst-case cost of an expression, and throws as soon as it exceeds a limit. */
class Estimate {
  #steps = 0;
  #depth = 0;

  spend(steps: number, cause: string): void {
    this.#steps += steps;
    if (!(this.#steps <= MAX_STEPS))
      throw new Error(`it could take more than the limit of ${MAX_STEPS} steps to evaluate, because of ${cause}`);
  }

  /** `runs` is how often the macros around the node may evaluate it. */
  sizeOf(node: Expr | undefined, variables: Variables, runs: number): Size {
    if (!node) return SCALAR;
    if (++this.#depth > MAX_DEPTH) throw new Error(TOO_DEEP);
    this.spend(runs, runs > 1 ? 'its macros' : 'its length');
    const size = this.#sizeOfKind(node.exprKind, variables, runs);
    this.#depth--;
    return size;
  }

  #sizeOfKind(kind: Expr['exprKind'], variables: Variables, runs: number): Size {
    const sizeOf = (node: Expr | undefined): Size => this.sizeOf(node, variables, runs);
    const holding = (items: Size[]): Size => ({ length: items.length, item: items.reduce(getMaxSize, SCALAR) });
    switch (kind.case) {
      case 'constExpr': {
        const { value } = kind.value.constantKind;
        return typeof value === 'string' || value instanceof Uint8Array ? { length: value.length } : SCALAR;
      }
      case 'identExpr':
        return variables(kind.value.name);
      case 'selectExpr': {
        const operand = sizeOf(kind.value.operand);
        return operand.item ?? operand;
      }
      case 'listExpr':
        return holding(kind.value.elements.map(sizeOf));
      case 'structExpr': {
        const entries = kind.value.entries.map(({ keyKind, value }) =>
          getMaxSize(keyKind.case === 'mapKey' ? sizeOf(keyKind.value) : SCALAR, sizeOf(value)),
        );
        if (kind.value.messageName === '') return holding(entries);
        // A message is converted whole, and a wrapper such as ListValue evaluates to its field.
        this.spend(runs * 10 * estimateReadSteps(holding(entries)), 'the size of its values');
        return entries.reduce(getMaxSize, holding(entries));
      }
      case 'callExpr': {
        const { function: name, target, args } = kind.value;
        return this.#sizeOfCall(name, [...(target ? [target] : []), ...args].map(sizeOf), runs);
      }
      case 'comprehensionExpr':
        return this.#sizeOfMacro(kind.value, variables, runs);
      default:
        return SCALAR;
    }
  }

  #sizeOfCall(name: string, operands: Size[], runs: number): Size {
    for (const operand of operands) this.spend(runs * estimateReadSteps(operand), 'the size of its values');
    const [first = SCALAR, second = SCALAR] = operands;
    if (name.startsWith('get') && operands.length > 1) this.spend(runs * TIME_ZONE_STEPS, 'its time zones');
    if (name === '_+_') return { ...getMaxSize(first, second), length: first.length + second.length };
    if (name === '_[_]') return first.item ?? SCALAR;
    // The rest return a scalar, one of their operands, or an operand converted.
    return ['_?_:_', 'dyn', 'string', 'bytes'].includes(name) ? operands.reduce(getMaxSize, SCALAR) : SCALAR;
  }

  #sizeOfMacro(macro: NonNullable<Kind<'comprehensionExpr'>>, variables: Variables, runs: number): Size {
    const { length, item = SCALAR } = this.sizeOf(macro.iterRange, variables, runs);
    const initial = this.sizeOf(macro.accuInit, variables, runs);
    const inner: Variables = (name) =>
      name === macro.iterVar ? item : name === macro.accuVar ? initial : variables(name);
    this.sizeOf(macro.loopCondition, inner, runs * length);
    const step = this.sizeOf(macro.loopStep, inner, runs * length);
    this.sizeOf(macro.result, inner, runs);
    if (!initial.item) return SCALAR;
    // map() and filter() add to their result at most once for each item, and each addition may copy it.
    this.spend((runs * length ** 2) / CHARACTERS_PER_STEP, 'its macros');
    return { length, item: step.item };
  }
}

/** RE2 unrolls each counted repeat, and lists the characters of Unicode classes and of ranges that ignore case. */
function estimateMatchSteps(pattern: string, text: string): number {
  let [ofGroups, ofOthers] = [1, 1];
  for (const [, group, least, most] of pattern.matchAll(/(\))?\{(\d+),?(\d*)/g)) {
    const count = Math.max(1, Number(least), Number(most));
    // A repeat that follows flags or an empty quotation applies to the repeat before them.
    if (group || pattern.includes('\\Q')) ofGroups *= count;
    else ofOthers = Math.max(ofOthers, count);
  }
  const count = (part: RegExp): number => pattern.match(part)?.length ?? 0;
  const foldsWideRanges = /\(\?[a-zA-Z-]*i/.test(pattern) && /[^ -~]|\\x\{/.test(pattern);
  return (
    (pattern.length * ofGroups * ofOthers * (CHARACTERS_PER_STEP + text.length)) / CHARACTERS_PER_STEP +
    count(/\\p/gi) * UNICODE_CLASS_STEPS +
    (foldsWideRanges ? count(/-/g) * FOLDED_RANGE_STEPS : 0)
  );
}

function estimate(tree: Expr, labels: Labels): Estimate {
  const found = new Estimate();
  found.sizeOf(tree, (name) => ({ length: labels[name]?.length ?? 1 }), 1);
  return found;
}

/** Throws if the text is not CEL, or exceeds a limit for any labels. */
export function parseWithinLimits(expression: string): Expr {
  let tree: Expr;
  try {
    tree = parse(expression).expr;
  } catch (error) {
    // The parser recurses until the stack is full.
    throw error instanceof RangeError ? new Error(TOO_DEEP) : error;
  }
  estimate(tree, {});
  return tree;
}

/** Throws if the expression fails or exceeds a limit. */
export function evaluateWithinLimits(tree: Expr, labels: Labels): unknown {
  const cost = estimate(tree, labels);
  const match = plan(celEnv(), parse('text.matches(pattern)'));
  const { STRING, BOOL } = CelScalar;
  // A pattern may be computed, so its cost is known only when it is about to run.
  const matches = celMethod('matches', STRING, [STRING], BOOL, function (pattern) {
    cost.spend(estimateMatchSteps(pattern, this), 'its regular expressions');
    const matched = match({ text: this, pattern });
    if (isCelError(matched)) throw matched;
    return matched === true;
  });
  const result = plan(celEnv({ funcs: [matches] }), tree)(labels);
  // `||` and `exists` suppress errors, including an exceeded limit, so the limit is checked again.
  cost.spend(0, 'its regular expressions');
  if (isCelError(result)) throw result;
  return result;
}
