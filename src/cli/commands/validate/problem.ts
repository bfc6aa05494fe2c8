import type { Position } from '../../arguments/manifests/documents.ts';
import type { FieldLocation } from '../../arguments/manifests/positions.ts';

interface ProblemDescription {
  /** A notice never fails the check. */
  severity: 'error' | 'warning' | 'notice';
  code: string;
  message: string;
}

/** A diagnostic at a location in one rule. */
export type Problem = ProblemDescription & FieldLocation;

/** A diagnostic with its position in a file. */
export type Finding = Position & ProblemDescription & { rule?: string };

/** A diagnostic at an offset into a field's text. */
export type TextProblem = ProblemDescription & { offset: number };
