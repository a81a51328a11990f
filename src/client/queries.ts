/** The requests that take one question and one answer. */
import type { Finding, Listing, PurgeReply, Status, VerifyReply, WarmReply } from '../model/api.ts';
import type { LockFile } from '../model/lock-file.ts';
import { uriOf } from '../model/resource.ts';
import { type JobResources, originSettings, requestFor } from './resources.ts';
import { type ClientOptions, withAgent } from './session.ts';

/** As `ls` prints one, in either case, or in version 0. A file of such a name can be given as `./NAME`. */
const BARE_CID = /^(baf[a-z2-7]{56}|BAF[A-Z2-7]{56}|Qm[1-9A-HJ-NP-Za-km-z]{44})$/;

/** With `cluster`, every node is asked for its figures too. */
export function status(options: ClientOptions & { cluster?: boolean } = {}): Promise<Status> {
  return ask(options.cluster ? '/v1/status?cluster' : '/v1/status', undefined, options);
}

export function doctor(options: ClientOptions = {}): Promise<{ findings: Finding[] }> {
  return ask('/v1/doctor', { settings: originSettings() }, options);
}

export function list(options: ClientOptions = {}): Promise<Listing> {
  return ask('/v1/entries', undefined, options);
}

/** Reads the resources into the cluster, unless `read` is false, and returns what belongs in a lock file. */
export async function lock(options: JobResources & ClientOptions & { read?: boolean }): Promise<LockFile> {
  return ask('/v1/lock', { ...requestFor(options), read: options.read }, options);
}

/** `nodes` are ids, hosts or HOST:PORT. Unset means every member. */
export async function warm(options: JobResources & ClientOptions & { nodes?: readonly string[] }): Promise<WarmReply> {
  return ask('/v1/warm', { ...requestFor(options), nodes: options.nodes }, options);
}

/** An unknown lease is success. */
export function release(lease: string, options: ClientOptions = {}): Promise<{ released: boolean }> {
  return ask('/v1/release', { lease }, options);
}

/** With no URIs, drops everything that is not in use. */
export async function purge(specs: readonly string[], options: ClientOptions = {}): Promise<PurgeReply> {
  const uris = specs.map((spec) => (BARE_CID.test(spec.trim()) ? spec.trim() : uriOf(spec, '.').uri));
  return ask('/v1/purge', { uris }, options);
}

/** Rehashes the node's cache. */
export function verify(options: ClientOptions & { repair?: boolean } = {}): Promise<VerifyReply> {
  return ask('/v1/verify', { repair: options.repair }, options);
}

function ask<Reply>(path: string, body: object | undefined, options: ClientOptions): Promise<Reply> {
  return withAgent(options, ({ call }) => call(path, body));
}
