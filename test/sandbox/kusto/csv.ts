import { KustoError } from './errors.ts';

const BATCH_RECORDS = 500;

function findClosingQuote(text: string, opening: number): number {
  let index = text.indexOf('"', opening + 1);
  while (index >= 0 && text[index + 1] === '"') index = text.indexOf('"', index + 2);
  if (index < 0) throw new KustoError(400, 'The CSV data ends inside a quoted field.');
  return index;
}

/** RFC 4180 records, a batch at a time, so that a large text does not block the event loop. */
export function* parseCsvBatches(text: string): Generator<string[][]> {
  const unquoted = /[^,\r\n]*/y;
  let batch: string[][] = [];
  let index = 0;
  while (index < text.length) {
    const fields: string[] = [];
    const start = index;
    do {
      if (text[index] === '"') {
        const end = findClosingQuote(text, index);
        fields.push(text.slice(index + 1, end).replaceAll('""', '"'));
        index = end + 1;
      } else {
        unquoted.lastIndex = index;
        unquoted.test(text);
        fields.push(text.slice(index, unquoted.lastIndex));
        index = unquoted.lastIndex;
      }
    } while (text[index++] === ',');
    if (!['\r', '\n', undefined].includes(text[index - 1]))
      throw new KustoError(400, 'The CSV data has text after a closing quote.');
    // An empty line is no record.
    if (index > start + 1) batch.push(fields);
    if (batch.length === BATCH_RECORDS) {
      yield batch;
      batch = [];
    }
  }
  if (batch.length > 0) yield batch;
}
