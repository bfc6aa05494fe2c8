const HOSTNAME = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const IPV6_ADDRESS = /^[0-9a-f.]*:[0-9a-f.:]*$/;

/** Adds one value of --kusto-trusted-hosts, which is repeatable and comma-separated. Hosts are spelled as `URL.hostname`. */
export function addTrustedHosts(text: string, earlier: readonly string[] = []): string[] {
  const items = text.split(',').map((item) => item.trim().toLowerCase());
  return [...earlier, ...items.filter(Boolean).map(parseHost)];
}

function parseHost(text: string): string {
  const host = HOSTNAME.test(text) ? text : IPV6_ADDRESS.test(text) ? `[${text}]` : '';
  const url = URL.parse(`https://${host}`);
  if (!url) throw new Error('Give a hostname or an IP address, with no scheme, port or wildcard');
  return url.hostname;
}
