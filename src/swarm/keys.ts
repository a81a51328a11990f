/** Keys name transfers and records: a CID names itself, and a URI's version is named by a hash that hides both. */
import { hash } from 'node:crypto';

export function keyOf(identity: string, version: string): string {
  return `k${hash('sha256', JSON.stringify([identity, version]))}`;
}

export function isCidKey(key: string): boolean {
  return !key.startsWith('k');
}
