/** Turns an agent's options into what it runs with, reading the files that they name. */
import { spawnSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { DcacheError, messageOf } from '../api/errors.ts';
import { type Address, parseAddress } from '../cluster/address.ts';
import { defaultCacheDir, defaultSocket, loginSocket, socketIn, userCacheDir } from '../config/places.ts';
import { readTextFile } from '../config/text-file.ts';
import { AllowList } from '../origin/allow-list.ts';
import { type ClusterKey, parseKeyFile } from '../transport/cluster-key.ts';
import type { NetworkOptions } from '../transport/network.ts';
import { requireConsistent } from './config-rules.ts';

export const DEFAULT_QUOTA_BYTES = 10 * 2 ** 30;
/** More would take over 500 MiB while they run. */
const MAX_DEFAULT_THREADS = 8;

/** A client starts an automatic agent. A person or a service starts the others, and a plain one has no settings. */
export type Role = 'automatic' | 'plain' | 'configured';

export interface AgentOptions {
  role: Role;
  cacheDir?: string;
  socket?: string;
  quota?: number;
  keyFile?: string;
  listen: string;
  advertise?: string;
  peers?: string[];
  peersFile?: string;
  replicas: number;
  hold: boolean;
  zone?: string;
  uploadLimit?: number;
  threads?: number;
  cleartextBlocks?: boolean;
  hdfsHttp?: string;
  metricsListen?: string;
  shareGroup?: string;
  allow?: string[];
  exitWhenIdle?: number;
  drainTimeout: number;
}

export type AgentConfig = ReturnType<typeof loadConfig>;

export function loadConfig(options: AgentOptions, env: NodeJS.ProcessEnv) {
  requireConsistent(options);
  const cacheDir = resolve(options.cacheDir || defaultCacheDir(env));
  const keyText = options.keyFile ? readText(options.keyFile) : undefined;
  const sharing = loadSharing(options);
  // These go into the cluster's keys, so that only agents on the same terms can meet.
  const terms = sharing ? JSON.stringify([sharing.group, sharing.allow.prefixes]) : '';
  const key = keyText === undefined ? undefined : parseKeyFile(keyText, options.keyFile ?? '', terms);
  const socket = resolve(options.socket || defaultSocket(env, cacheDir));
  const servesLogins = socket === loginSocket(env);
  return {
    role: options.role,
    cacheDir,
    /** Where clients with no settings look for the record of this agent, if it is the one that serves them. */
    clientsCacheDir: servesLogins ? resolve(userCacheDir(env)) : undefined,
    socket,
    /** A second socket, in the cache, if the first is in a runtime directory that goes when its user logs out. */
    spareSocket: servesLogins && !sharing && socket !== socketIn(cacheDir) ? socketIn(cacheDir) : undefined,
    quotaBytes: options.quota,
    threads: options.threads ?? Math.min(availableParallelism(), MAX_DEFAULT_THREADS),
    keyFile: options.keyFile,
    /** Unset for a single-node cache. */
    network: loadNetwork(options, key),
    /** Unset for a private agent. */
    sharing,
    metricsListen: options.metricsListen ? parseAddress(options.metricsListen) : undefined,
    hdfsHttp: options.hdfsHttp,
    idleExitMs: options.exitWhenIdle,
    drainTimeoutMs: options.drainTimeout,
  };
}

/** The settings that make an agent serve a Unix group instead of one user. */
function loadSharing({ shareGroup: group, allow = [], keyFile }: AgentOptions) {
  if (!group) return undefined;
  // Groups may come from LDAP, which only the C library knows how to ask.
  const [name, , gid] = spawnSync('getent', ['group', '--', group], { encoding: 'utf8' }).stdout?.split(':') ?? [];
  if (gid === undefined && !/^\d+$/.test(group))
    throw new DcacheError('CONFIG', `--share-group: there is no group "${group}"`);
  const sharing = {
    group: name || group,
    gid: Number(gid ?? group),
    allow: new AllowList(allow, keyFile ? [keyFile] : []),
  };
  if (process.geteuid?.() === 0 || process.getgroups?.().includes(sharing.gid)) return sharing;
  throw new DcacheError('CONFIG', `--share-group: the agent's user must be a member of "${group}"`);
}

function loadNetwork(options: AgentOptions, key: ClusterKey | undefined): NetworkOptions | undefined {
  const { peers = [], peersFile, advertise } = options;
  const listen = parseAddress(options.listen);
  const seeds = [...peers.map(parseAddress), ...(peersFile ? parsePeersFile(readText(peersFile), peersFile) : [])];
  if (!key) return undefined;
  return {
    key,
    listen,
    seeds,
    advertise: advertise ? parseAddress(advertise).host : undefined,
    replicas: options.replicas,
    holds: options.hold,
    zone: options.zone,
    uploadBytesPerSecond: options.uploadLimit,
    cleartextBlocks: options.cleartextBlocks,
  };
}

/** Hosts are separated by lines, spaces or commas, and `#` begins a comment. */
function parsePeersFile(text: string, path: string): Address[] {
  return text.split(/\r\n?|\n/).flatMap((line, index) => {
    try {
      return (line.replace(/#.*/, '').match(/[^\s,]+/g) ?? []).map(parseAddress);
    } catch (error) {
      throw new DcacheError('CONFIG', `${path}, line ${index + 1}: ${messageOf(error)}`);
    }
  });
}

function readText(path: string): string {
  return readTextFile(path, () => 'CONFIG');
}
