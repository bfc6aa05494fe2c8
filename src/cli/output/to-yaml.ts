import { Document, visit } from 'yaml';
import { escapeControlCharacters } from './terminal.ts';

export function toYaml(data: unknown): string {
  // kubectl reads YAML 1.1, where a bare `no` is not a string.
  const document = new Document(data, { compat: 'yaml-1.1' });
  visit(document, {
    Scalar(_, scalar) {
      // Only double quotes give printable's escapes their meaning.
      if (typeof scalar.value === 'string' && escapeControlCharacters(scalar.value) !== scalar.value)
        scalar.type = 'QUOTE_DOUBLE';
    },
  });
  return document.toString({ lineWidth: 0 });
}
