/** What settings say of the way to a server: through which proxy, and trusting which CAs. */

import { readFileSync } from 'node:fs';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { Agent, type Dispatcher, ProxyAgent } from 'undici';
import { DcacheError, messageOf } from '../model/errors.ts';
import { CA_VARIABLES, type Settings } from '../model/settings.ts';
import type { Patience } from './patience.ts';

/** Chosen here, since undici would not tell which way a failed request went. */
export function proxyFor(url: URL, env: Settings): URL | undefined {
  const plain = env.http_proxy ?? env.HTTP_PROXY;
  const setting = url.protocol === 'https:' ? (env.https_proxy ?? env.HTTPS_PROXY ?? plain) : plain;
  if (setting === undefined || isExempt(url, env.no_proxy ?? env.NO_PROXY ?? '')) return undefined;
  // As for curl, the scheme may be left out.
  const proxy = setting.includes('://') ? setting : `http://${setting}`;
  if (/^(https?|socks5?):/i.test(proxy) && URL.canParse(proxy)) return new URL(proxy);
  throw new DcacheError('CONFIG', 'HTTP_PROXY or HTTPS_PROXY is not the URL of an HTTP or SOCKS5 proxy');
}

/** An entry covers a host and all below it, on one port or on any. */
function isExempt({ hostname, port, protocol }: URL, noProxy: string): boolean {
  const names = [`.${hostname}`, `.${hostname}:${port || (protocol === 'https:' ? 443 : 80)}`];
  const entries = noProxy.toLowerCase().match(/[^\s,]+/g) ?? [];
  return entries.some((entry) => entry === '*' || names.some((name) => name.endsWith(entry.replace(/^(\*?\.)?/, '.'))));
}

export function dispatcherFor(url: URL, proxy: URL | undefined, env: Settings, patience: Patience): Dispatcher {
  // Plain HTTP does not wait for CA certificates to be parsed.
  const isSecure = url.protocol === 'https:' || proxy?.protocol === 'https:';
  const connect = { timeout: patience.connectTimeoutMs, ...(isSecure && trustOf(env)) };
  const options = { connect, headersTimeout: patience.stallTimeoutMs, bodyTimeout: patience.stallTimeoutMs };
  if (proxy === undefined) return new Agent(options);
  // Proxies commonly refuse to tunnel to port 80.
  return new ProxyAgent({ ...options, uri: proxy.href, proxyTunnel: false, proxyTls: connect, requestTls: connect });
}

/** Node has read this process's NODE_EXTRA_CA_CERTS by itself, but drops it once it is given a list. */
function trustOf(env: Settings): { secureContext?: SecureContext } {
  const files = CA_VARIABLES.flatMap((name) => env[name] ?? []);
  if (files.every((file) => file === process.env.NODE_EXTRA_CA_CERTS)) return {};
  try {
    const extra = files.map((file) => readFileSync(file));
    return { secureContext: createSecureContext({ ca: [...rootCertificates, ...extra] }) };
  } catch (error) {
    throw new DcacheError('CONFIG', `cannot load the CA certificates: ${messageOf(error)}`);
  }
}
