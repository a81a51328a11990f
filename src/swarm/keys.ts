/** Keys name transfers and records: a CID names itself, and a URI's version is named by a hash that hides both. */
import { hash } from 'node:crypto';

/** No digest begins so, as it is not hexadecimal. */
const ONE_TIME_PREFIX = 'konce';

export function keyOf(identity: string, version: string): string {
  return `k${hash('sha256', JSON.stringify([identity, version]))}`;
}

/** For a file with no version. Only the nodes that drew `nonce` together ever ask for it. */
export function oneTimeKeyOf(identity: string, nonce: string): string {
  return keyOf(identity, nonce).replace('k', ONE_TIME_PREFIX);
}

export function isOneTimeKey(key: string): boolean {
  return key.startsWith(ONE_TIME_PREFIX);
}

export function isCidKey(key: string): boolean {
  return !key.startsWith('k');
}
