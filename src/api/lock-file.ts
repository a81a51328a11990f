/** The lock file, which ties a job to one version of each resource. */
import { DcacheError } from './errors.ts';
import { redact } from './redact.ts';
import { checkName, KINDS, type LockRecord } from './resource.ts';
import { schemeOf } from './schemes.ts';

export const LOCK_VERSION = 1;

export interface LockFile {
  lockVersion: typeof LOCK_VERSION;
  /** Identifies the cluster's promise to keep the bytes. Unset if there is none. */
  id?: string;
  /** When that promise ends, in ISO 8601. */
  expiresAt?: string;
  resources: LockRecord[];
}

export const LOCK_ID = /^[\da-f]{16}$/;

export function newLockId(): string {
  return Buffer.from(crypto.getRandomValues(new Uint8Array(8))).toString('hex');
}

/** A URI as a lock file holds it. It keeps a query only if that is known to be no secret. */
export function lockedUri(uri: string): string {
  const parameter = /^\w+:\/\/[^@?]*\?(\w+)=[^&]*$/.exec(uri)?.[1]?.toLowerCase();
  return parameter && parameter === schemeOf(uri)?.publicParameter?.toLowerCase() ? uri : redact(uri);
}

/** Checks only what the client itself relies on. The agent checks the rest, as it does any request. */
export function parseLockFile(text: string, path: string): LockFile {
  const unusable = (why: string) => new DcacheError('USAGE', `${path} is not a usable lock file: ${why}`);
  if (text.trim() === '') throw unusable('it is empty, as when "dcache-p2p lock" has failed');
  let lock: Partial<Record<keyof LockFile, unknown>> | null;
  try {
    lock = JSON.parse(text);
  } catch {
    // The parser's message quotes the text, which may be a key file given by mistake.
    throw unusable('it is not JSON');
  }
  if (lock?.lockVersion === undefined || !Array.isArray(lock.resources))
    throw unusable('it lacks lockVersion or resources');
  if (lock.lockVersion !== LOCK_VERSION) {
    throw unusable(`its lockVersion is ${JSON.stringify(lock.lockVersion)}, and this release reads ${LOCK_VERSION}`);
  }
  const resources = lock.resources.map((resource: Partial<LockRecord> | null, index) => {
    const { uri, name, kind, sha256, version, cid, sizeBytes, directory, redacted } = resource ?? {};
    const lacks = (what: string) => unusable(`resource ${index + 1} needs ${what}`);
    if (typeof uri !== 'string' || uri === '') throw lacks('a uri');
    if (typeof name !== 'string' || name === '') throw lacks('a name');
    if (!kind || !KINDS.includes(kind)) throw lacks(`a kind that is one of ${KINDS.join(', ')}`);
    if (!cid && !version) throw lacks('a cid or a version');
    const record = { uri, name: checkName(name), kind, sha256, version, cid, sizeBytes, directory, redacted };
    return record satisfies Record<keyof LockRecord, unknown>;
  });
  return { ...(lock as LockFile), resources };
}
