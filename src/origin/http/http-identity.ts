/**
 * Decides who may share an HTTP reply, after the rules of RFC 9111 for a shared cache. Callers share one only if they
 * get the same identity, so whatever the reply may depend on is made part of that.
 */

import { hash, randomUUID, scrypt } from 'node:crypto';
import { readlinkSync } from 'node:fs';
import { promisify } from 'node:util';
import { LRUCache } from 'lru-cache';
import { bootId } from '../../os/process-id.ts';
import type { Reply } from '../network/http-client.ts';
import { isSigned, withoutCredentials } from './signed-url.ts';

/**
 * Request headers that all agents send alike or never send, and Authorization, which the identity covers. Any other
 * that a reply varies by may be one that a gateway adds to describe its client.
 */
const COMMON_HEADER =
  /^(accept(-.+)?|access-control-request-.+|authorization|cookie|host|negotiate|(x-)?origin|range|referer|sec-fetch-.+|user-agent|x-forwarded-proto|x-goog-allowed-resources|x-requested-with)$/;
const DIGEST_BYTES = 32;
/** Forgetting a digest costs only the time to work it out again. */
const MAX_DIGESTS = 1024;
const slowDigest = promisify<string, Uint8Array, number, Buffer>(scrypt);

export interface Reuse {
  /** The reply may have been made for this client alone. */
  readonly isPrivate: boolean;
  /** The reply may not be reused, whatever its validators say. */
  readonly isSingleUse: boolean;
  readonly isHostLocal: boolean;
  readonly setsCookie: boolean;
}

export function reuseOf(replies: readonly Reply[]): Reuse {
  const directives = replies.flatMap((reply) => reply.list('cache-control'));
  const varying = replies.flatMap((reply) => reply.list('vary'));
  const isSingleUse = directives.includes('no-store') || varying.includes('*');
  return {
    isPrivate: isSingleUse || directives.includes('private') || !varying.every((name) => COMMON_HEADER.test(name)),
    isSingleUse,
    isHostLocal: replies.some((reply) => reply.isHostLocal),
    setsCookie: replies.some((reply) => reply.header('set-cookie') !== undefined),
  };
}

export class Identities {
  private readonly agent = randomUUID();
  /** Agents with the same boot and network namespace reach the same servers at a loopback address. */
  private readonly host = `${bootId()} ${readlinkSync('/proc/self/ns/net')}`;
  /** Peers see a hash of the identity, so testing a guessed password must need the secret, and be slow. */
  private readonly digests = new LRUCache<string, Promise<string>>({
    max: MAX_DIGESTS,
    memoMethod: async (text) => (await slowDigest(text, this.secret, DIGEST_BYTES)).toString('base64url'),
  });

  constructor(private readonly secret: Uint8Array = new Uint8Array()) {}

  async of(url: URL, proxy: URL | undefined, reuse: Reuse, isVersioned: boolean) {
    // Load balancers set a cookie on every file, so a cookie counts only if there is no version.
    const isPrivate = reuse.isPrivate || (reuse.setsCookie && !isVersioned);
    const isLocal = isPrivate || reuse.isHostLocal;
    // In other cases a matching version suffices, since each caller got it with its own signature and proxy.
    const isByRequest = isLocal || !isVersioned;
    const parts = [withoutCredentials(url)];
    if (isByRequest && isSigned(url)) parts.push(hash('sha256', url.search));
    // Only a reply with a version is worth finding again after a restart.
    if (isLocal) parts.push(isPrivate && !isVersioned ? this.agent : this.host);
    // The password counts even for a reply marked `public`, which some frameworks put on every file that they send.
    const credentials = [url.password, isByRequest ? (proxy?.href ?? '') : ''];
    if (credentials.some(Boolean)) parts.push(await this.digests.memo(JSON.stringify([url.origin, ...credentials])));
    return { identity: parts.join('\n'), isPrivate };
  }
}
