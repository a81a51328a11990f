/** Finds the HTTP addresses of the NameNodes that a URI means. An hdfs:// URI itself carries only the RPC port. */

import { DcacheError } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { HadoopConfig } from './hadoop-config.ts';

/** Hadoop 3's port, then Hadoop 2's. */
const DEFAULT_PORTS = { http: [9870, 50070], https: [9871, 50470] };

export interface NameService {
  /** The host or name service that the URI or fs.defaultFS names. */
  readonly host: string;
  /** Base URLs, any one of which may be the active NameNode. */
  readonly addresses: readonly string[];
}

export function nameServiceOf(url: URL, config: HadoopConfig, hdfsHttp: string | undefined): NameService {
  const authority = url.host === '' ? defaultFsOf(config) : url;
  const isRpc = url.protocol === 'hdfs:';
  if (isRpc && hdfsHttp) {
    return { host: authority?.hostname ?? '', addresses: listOf(hdfsHttp).map((each) => baseUrl('http', each)) };
  }
  if (authority === undefined) {
    const remedy = 'name one, set HADOOP_CONF_DIR to a folder whose fs.defaultFS is HDFS, or set --hdfs-http';
    throw new DcacheError('CONFIG', `${redact(url.href)} names no NameNode; ${remedy}`);
  }
  const host = authority.hostname;
  const secure = isRpc ? config('dfs.http.policy')?.toUpperCase() === 'HTTPS_ONLY' : url.protocol === 'swebhdfs:';
  const scheme = secure ? 'https' : 'http';
  if (!isRpc && url.port !== '') return { host, addresses: [baseUrl(scheme, url.host)] };

  const configured = suffixesFor(authority, defaultFsOf(config), config).flatMap((suffix) => {
    const rpcHost = config(`dfs.namenode.rpc-address${suffix}`)?.replace(/:\d+$/, '');
    const address = config(`dfs.namenode.${scheme}-address${suffix}`);
    if (address !== undefined) return [address.replace(/^0\.0\.0\.0/, rpcHost ?? host)];
    return rpcHost === undefined ? [] : DEFAULT_PORTS[scheme].map((port) => `${rpcHost}:${port}`);
  });
  const addresses = configured.length > 0 ? configured : DEFAULT_PORTS[scheme].map((port) => `${host}:${port}`);
  return { host, addresses: addresses.map((address) => baseUrl(scheme, address)) };
}

export function absoluteUriOf(url: URL, config: HadoopConfig): string | undefined {
  const defaultFs = url.host === '' ? defaultFsOf(config) : undefined;
  // Only hdfs:// keeps the port, which is for RPC.
  const authority = url.protocol === 'hdfs:' ? defaultFs?.host : defaultFs?.hostname;
  return authority && `${url.protocol}//${authority}${url.pathname}`;
}

/** The suffixes of this authority's properties: "", ".SERVICE" or ".SERVICE.NODE". None if it is unknown. */
function suffixesFor(authority: URL, defaultFs: URL | undefined, config: HadoopConfig): string[] {
  const nodesOf = (service: string) => {
    const nodes = listOf(config(`dfs.ha.namenodes.${service}`));
    return nodes.length > 0 ? nodes.map((node) => `.${service}.${node}`) : [`.${service}`];
  };
  const isAuthority = (address: string | undefined) => {
    const [, host, port = '8020'] = /^(.*?)(?::(\d+))?$/.exec(address ?? '') ?? [];
    return host?.toLowerCase() === authority.hostname.toLowerCase() && port === (authority.port || port);
  };
  const services = listOf(config('dfs.nameservices'));
  if (services.includes(authority.hostname)) return nodesOf(authority.hostname);
  const hasRpcAddress = (suffix: string) => isAuthority(config(`dfs.namenode.rpc-address${suffix}`));
  const nodes = [[''], ...services.map(nodesOf)].find((suffixes) => suffixes.some(hasRpcAddress));
  // The plain properties describe the default file system, and no other cluster.
  return nodes ?? (defaultFs === undefined || isAuthority(defaultFs.host) ? [''] : []);
}

function defaultFsOf(config: HadoopConfig): URL | undefined {
  const uri = config('fs.defaultFS') ?? config('fs.default.name') ?? '';
  return /^hdfs:\/\/[^/]/i.test(uri) && URL.canParse(uri) ? new URL(uri) : undefined;
}

function listOf(text = ''): string[] {
  return text.match(/[^\s,]+/g) ?? [];
}

function baseUrl(scheme: string, address: string): string {
  const url = address.includes('://') ? address : `${scheme}://${address}`;
  if (/^https?:/i.test(url) && URL.canParse(url)) return new URL(url).href.replace(/(\/webhdfs\/v1)?\/*$/, '');
  throw new DcacheError('CONFIG', `${redact(url)} is not the HTTP address of a NameNode`);
}
