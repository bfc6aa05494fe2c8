import { readFileSync } from 'node:fs';
import { SourceMap, type SourceMapPayload, type SourceOrigin } from 'node:module';
import { getErrorMessage } from '../../model/text.ts';

const FRAME = /^ +at (?:.* \(|async )?(file:\S+\.mjs):(\d+):(\d+)\)?$/gm;

/** Source locations by bundle position. The source maps are large, so only the lookup results are cached. */
const origins = new Map<string, string>();

/**
 * An error for the log, with a stack that names source lines. Node's own --enable-source-maps would read the maps at
 * start-up and keep them in memory.
 */
export function describeError(error: unknown): { message: string; stack?: string } {
  return {
    message: getErrorMessage(error),
    stack: error instanceof Error ? mapToSource(formatStackWithCause(error)) : undefined,
  };
}

function formatStackWithCause({ stack = '', cause }: Error): string {
  return cause instanceof Error ? `${stack}\ncaused by ${cause.stack}` : stack;
}

function mapToSource(stack: string): string {
  const maps = new Map<string, SourceMap | undefined>();
  return stack.replaceAll(FRAME, (frame, file: string, line: string, column: string) => {
    const location = `${file}:${line}:${column}`;
    if (!origins.has(location)) {
      const origin = maps.getOrInsertComputed(file, readMap)?.findOrigin(Number(line), Number(column)) ?? {};
      if (!('fileName' in origin)) return frame;
      const { fileName, lineNumber, columnNumber } = origin as SourceOrigin;
      origins.set(location, `    at ${fileName.replace(/^(\.\.\/)+/, '')}:${lineNumber}:${columnNumber}`);
    }
    return origins.get(location) ?? frame;
  });
}

// Never throws: it runs while another error is being reported.
function readMap(file: string): SourceMap | undefined {
  try {
    return new SourceMap(JSON.parse(readFileSync(new URL(`${file}.map`), 'utf8')) as SourceMapPayload);
  } catch {
    return undefined;
  }
}
