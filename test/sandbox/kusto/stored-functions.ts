// The commands that create, list and drop stored functions.
import type { Database, StoredFunction } from './catalog.ts';
import { createNotFoundError } from './errors.ts';
import { type Result, getDataType, createResult, parseScalarType } from './results.ts';
import type { Call } from './service.ts';
import { captureGroups, compilePattern, readName, readProperties, splitTopLevel } from './text.ts';

const PARAMETER = compilePattern(String.raw`NAME~:~(\w+)(?:~=~REST)?`);

function parseParameters(list: string): StoredFunction['parameters'] {
  return (list.trim() ? splitTopLevel(list, ',') : []).map((declaration) => {
    const [name, type, defaultValue] = captureGroups(PARAMETER, declaration);
    return { name: readName(name), type: parseScalarType(type), defaultValue };
  });
}

export function showFunctions(functions: Iterable<StoredFunction>): Result {
  return createResult(
    { Name: 'string', Parameters: 'string', Body: 'string', Folder: 'string', DocString: 'string' },
    [...functions].map(({ name, signature, body, folder, docString }) => [name, signature, body, folder, docString]),
  );
}

export function getFunction(database: Database, name: string): StoredFunction {
  const stored = database.functions.get(name);
  if (!stored) throw createNotFoundError('Function', name);
  return stored;
}

export async function createOrAlterFunction(
  { service, database }: Call,
  properties: string | undefined,
  name: string,
  parameterList: string,
  body: string,
): Promise<Result> {
  const options = Object.entries(readProperties(properties)).map(([key, value]) => [key.toLowerCase(), value]);
  const { folder = '', docstring: docString = '', skipvalidation, view } = Object.fromEntries(options);
  const stored: StoredFunction = {
    name: readName(name),
    parameters: parseParameters(parameterList),
    signature: `(${parameterList.trim()})`,
    body: `{${body}}`,
    folder,
    docString,
    isView: view === 'true',
  };
  if (skipvalidation !== 'true')
    await service.engine.validateFunction?.(stored, { database, catalog: service.catalog });
  database.functions.set(stored.name, stored);
  return showFunctions([stored]);
}

export function dropFunction({ database }: Call, name: string, ifExists: string | undefined): Result {
  database.functions.delete(ifExists ? readName(name) : getFunction(database, readName(name)).name);
  return showFunctions(database.functions.values());
}

/** The function's entry in `.show database schema as json`. */
export function describeFunction({ name, parameters, body, folder, docString, isView }: StoredFunction): object {
  return {
    Name: name,
    InputParameters: parameters.map((parameter) => ({
      Name: parameter.name,
      Type: getDataType(parameter.type),
      CslType: parameter.type,
      ...(parameter.defaultValue !== undefined && { CslDefaultValue: parameter.defaultValue }),
    })),
    Body: body,
    Folder: folder,
    DocString: docString,
    FunctionKind: isView ? 'ViewFunction' : 'UnknownFunction',
    OutputColumns: [],
  };
}
