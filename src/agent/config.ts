/** Turns an agent's options into what it runs with, reading the files that they name. */
import { readFile, stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import { DcacheError, messageOf } from '../model/errors.ts';
import { defaultCacheDir, defaultSocket } from '../model/places.ts';
import { type Address, parseAddress } from '../net/address.ts';
import { parseKeyFile } from '../net/cluster-key.ts';
import type { NetworkOptions } from '../swarm/network.ts';

/** A list of 10,000 hosts is a tenth of this. */
const MAX_SETTINGS_FILE_BYTES = 4 * 1024 * 1024;

export interface AgentOptions {
  cacheDir?: string;
  socket?: string;
  quota: number;
  keyFile?: string;
  listen: string;
  advertise?: string;
  peers?: string[];
  peersFile?: string;
  exitWhenIdle?: number;
}

export interface AgentConfig {
  cacheDir: string;
  socket: string;
  quotaBytes: number;
  /** Unset for a single-node cache. */
  network: NetworkOptions | undefined;
  idleExitMs: number | undefined;
}

export async function loadConfig(options: AgentOptions, env: NodeJS.ProcessEnv): Promise<AgentConfig> {
  const cacheDir = resolve(options.cacheDir || defaultCacheDir(env));
  return {
    cacheDir,
    socket: resolve(options.socket || defaultSocket(env, cacheDir)),
    quotaBytes: options.quota,
    network: await loadNetwork(options),
    idleExitMs: options.exitWhenIdle,
  };
}

async function loadNetwork(options: AgentOptions): Promise<NetworkOptions | undefined> {
  const { keyFile, peers = [], peersFile, advertise } = options;
  const listen = parseAddress(options.listen);
  const seeds = [
    ...peers.map(parseAddress),
    ...(peersFile ? parsePeersFile(await readText(peersFile), peersFile) : []),
  ];
  if (!keyFile) {
    if (peers.length === 0 && !peersFile) return undefined;
    throw new DcacheError('CONFIG', 'an agent with --peers needs --key-file; make a key with "dcache-p2p keygen FILE"');
  }
  const key = parseKeyFile(await readText(keyFile), keyFile);
  return { key, listen, seeds, advertise: advertise ? parseAddress(advertise).host : undefined };
}

/** Hosts are separated by lines, spaces or commas, and `#` begins a comment. */
export function parsePeersFile(text: string, path: string): Address[] {
  return text.split(/\r\n?|\n/).flatMap((line, index) => {
    try {
      return (line.replace(/#.*/, '').match(/[^\s,]+/g) ?? []).map(parseAddress);
    } catch (error) {
      throw new DcacheError('CONFIG', `${path}, line ${index + 1}: ${messageOf(error)}`);
    }
  });
}

async function readText(path: string): Promise<string> {
  try {
    const stats = await stat(path);
    if (stats.size > MAX_SETTINGS_FILE_BYTES || stats.isCharacterDevice()) throw new Error('it is too large');
    return new TextDecoder('utf-8', { fatal: true }).decode(await readFile(path));
  } catch (cause) {
    throw new DcacheError('CONFIG', `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}
