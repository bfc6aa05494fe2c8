import { type RuleName, USER_FIELD_MANAGER } from './api/resource.ts';

/** Formats a command for a status message, whose reader may not have the plugin. */
export function formatAnnotateCommand({ namespace, name }: RuleName, annotation: string, value: string): string {
  return `kubectl annotate summaryrule -n ${namespace} ${name} --field-manager=${USER_FIELD_MANAGER} --overwrite ${annotation}=${value}`;
}
