import { escapeControlCharacters } from './terminal.ts';

export type Format = 'json' | 'yaml';

export async function printData(data: unknown, format: Format): Promise<void> {
  const json = JSON.stringify(data, null, 2);
  process.stdout.write(
    escapeControlCharacters(format === 'json' ? `${json}\n` : (await import('./to-yaml.ts')).toYaml(JSON.parse(json))),
  );
}
