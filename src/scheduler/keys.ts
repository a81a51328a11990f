/** Keys name transfers and records: a CID names itself, and a URI's version is named by a hash that hides both. */
import { hash } from 'node:crypto';

/** No other key has these prefixes, since a hash is hexadecimal. */
const UNREPLICATED_PREFIX = 'konly';
const PROMISE_PREFIX = 'kept';

export function keyOf(identity: string, version: string): string {
  return `k${hash('sha256', JSON.stringify([identity, version]))}`;
}

/** This names a file whose replicas would be of no use, since it has no version or is meant for its caller alone. */
export function unreplicatedKeyOf(identity: string, version: string): string {
  return keyOf(identity, version).replace('k', UNREPLICATED_PREFIX);
}

export function isReplicated(key: string): boolean {
  return !key.startsWith(UNREPLICATED_PREFIX);
}

/** Under this key a coordinator counts the copies of a file that are promised to locks. */
export function promiseKeyOf(cid: string): string {
  return PROMISE_PREFIX + cid;
}

export function cidOfPromiseKey(key: string): string | undefined {
  return key.startsWith(PROMISE_PREFIX) ? key.slice(PROMISE_PREFIX.length) : undefined;
}

export function isCidKey(key: string): boolean {
  return !key.startsWith('k');
}
