// How one command of a rule reads many windows.
import type { Rule } from '../../model/api/rule.ts';

export interface Batching {
  form: 'RangeScan' | 'Union' | 'SingleWindow';
  /** Why it is not a range scan. */
  reason?: string;
}

const FORM_DESCRIPTIONS = {
  RangeScan: 'One range scan for many windows',
  Union: 'A union leg for each window',
  SingleWindow: 'One window to a command',
};

export function getBatching({ scan: { problem: reason }, maxWindowsPerCommand, maxWindowsPerScan }: Rule): Batching {
  if (maxWindowsPerScan === 1) return { form: 'SingleWindow', reason: 'maxWindowsPerCommand is 1' };
  if (reason === undefined) return { form: 'RangeScan' };
  return { form: maxWindowsPerCommand > 1 ? 'Union' : 'SingleWindow', reason };
}

export function formatBatching({ form, reason }: Batching): string {
  return `${FORM_DESCRIPTIONS[form]}${reason === undefined ? '' : `, because ${reason}`}.`;
}
