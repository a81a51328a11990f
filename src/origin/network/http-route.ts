/** Chooses the proxy and the trusted CAs for a server. */

import { readFileSync } from 'node:fs';
import { BlockList, isIP } from 'node:net';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { DcacheError, messageOf } from '../../api/errors.ts';
import { percentDecode } from '../../api/percent.ts';
import { CA_VARIABLES, type Settings } from '../../api/settings.ts';

const HOST_LOCAL = new BlockList();
HOST_LOCAL.addSubnet('127.0.0.0', 8);
HOST_LOCAL.addSubnet('169.254.0.0', 16);
HOST_LOCAL.addAddress('0.0.0.0');
HOST_LOCAL.addSubnet('::', 127, 'ipv6');
HOST_LOCAL.addSubnet('fe80::', 10, 'ipv6');

export function proxyFor(url: URL, env: Settings): URL | undefined {
  const plain = env.http_proxy ?? env.HTTP_PROXY;
  const setting = url.protocol === 'https:' ? (env.https_proxy ?? env.HTTPS_PROXY ?? plain) : plain;
  if (setting === undefined || isExempt(url, env.no_proxy ?? env.NO_PROXY ?? '')) return undefined;
  // As for curl, the scheme may be left out.
  const proxy = setting.includes('://') ? setting : `http://${setting}`;
  if (/^(https?|socks5?):/i.test(proxy) && URL.canParse(proxy)) return new URL(proxy);
  throw new DcacheError('CONFIG', 'HTTP_PROXY or HTTPS_PROXY is not the URL of an HTTP or SOCKS5 proxy');
}

/** An entry is a domain with its subdomains, an address, or a range of addresses. It may end in a port. */
function isExempt(url: URL, noProxy: string): boolean {
  const host = bare(url.hostname);
  return (noProxy.toLowerCase().match(/[^\s,]+/g) ?? []).some((entry) => {
    const [, hosts = entry, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
    if (port !== undefined && Number(port) !== portOf(url)) return false;
    if (hosts === '*') return true;
    return isIP(host) ? isInRange(host, hosts) : `.${host}`.endsWith(bare(hosts).replace(/^(\*?\.)?/, '.'));
  });
}

/** `range` is one address, or is in CIDR notation. Anything else holds no address. */
function isInRange(address: string, range: string): boolean {
  const [family, maxBits] = isIP(address) === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const);
  const [, network = '', bits = maxBits] = /^([^/]*)(?:\/(\d+))?$/.exec(bare(range)) ?? [];
  if (isIP(network) !== isIP(address) || Number(bits) > maxBits) return false;
  const list = new BlockList();
  list.addSubnet(network, Number(bits), family);
  return list.check(address, family);
}

export function unbracketed(host: string): string {
  return host.replace(/[[\]]/g, '');
}

/** The form in which hosts are compared. A lookup needs a full name's last dot, which keeps search domains from it. */
export function bare(host: string): string {
  return unbracketed(host).replace(/\.$/, '');
}

export function portOf({ port, protocol }: Pick<URL, 'port' | 'protocol'>): number {
  return Number(port || (protocol === 'https:' ? 443 : 80));
}

/** Whether a name or address is a loopback or link-local one, which means another server on each host. */
export function isHostLocal(hostname: string): boolean {
  const host = bare(hostname);
  return isIP(host) ? HOST_LOCAL.check(host, isIP(host) === 4 ? 'ipv4' : 'ipv6') : /(^|\.)localhost$/.test(host);
}

/** Plain HTTP is forwarded, since proxies commonly refuse to tunnel to port 80. */
export function isForwarded(url: URL, proxy: URL): boolean {
  return url.protocol === 'http:' && proxy.protocol === 'http:';
}

/** Node trusts this process's NODE_EXTRA_CA_CERTS by itself, but not once it is given a list of CAs. */
export function trustOf(env: Settings): SecureContext | undefined {
  const files = CA_VARIABLES.flatMap((name) => env[name] ?? []);
  if (files.every((file) => file === process.env.NODE_EXTRA_CA_CERTS)) return undefined;
  try {
    const extra = files.map((file) => readFileSync(file));
    return createSecureContext({ ca: [...rootCertificates, ...extra] });
  } catch (error) {
    throw new DcacheError('CONFIG', `cannot load the CA certificates: ${messageOf(error)}`);
  }
}

/** The header that carries the URL's user and password, if it has any. */
export function loginFor(header: string, { username, password }: URL): Record<string, string> {
  const login = Buffer.from(percentDecode(`${username}:${password}`)).toString('base64');
  return username || password ? { [header]: `Basic ${login}` } : {};
}
