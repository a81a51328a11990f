/** The http:// and https:// origin: decides which of the versions that a server gives can be trusted. */

import { LRUCache } from 'lru-cache';
import { hasCode } from '../../api/errors.ts';
import type { Settings } from '../../api/settings.ts';
import { stillChanging } from '../failures.ts';
import type { CreateOrigin, OriginContext, OriginFile } from '../origin.ts';
import { RacyTimestamps } from '../racy-timestamps.ts';
import { Identities } from './http-identity.ts';
import { HttpResource } from './http-resource.ts';
import { type HttpStat, isSameVersion, unversioned, versionOf } from './http-version.ts';
import { isSigned, surelyValidUntilMs, withoutCredentials } from './signed-url.ts';

/** Outlasts the attempts of one fetch. Forgetting a URL costs one more attempt. */
const MISMATCHES = { max: 1024, ttl: 5 * 60_000 };
/** More than the attempts of one fetch. */
const MAX_MISMATCHES = 8;

export const createOrigin: CreateOrigin = (context) => new HttpOrigin(context);

class HttpOrigin {
  private readonly timestamps = new RacyTimestamps();
  private readonly identities: Identities;
  /** For each URL, versions that a probe gave and a read did not find: the file changed, or the server is wrong. */
  private readonly mismatched = new LRUCache<string, readonly (string | undefined)[]>(MISMATCHES);

  constructor(private readonly context: OriginContext) {
    this.identities = new Identities(context.secret);
  }

  async probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginFile> {
    const client = await this.context.httpClient(settings);
    const url = new URL(uri);
    const key = withoutCredentials(url);
    const mismatched = this.mismatched.get(key);
    const newResource = () => new HttpResource(client, url, mismatched === undefined, this.context.allow);
    const resource = newResource();
    const info = await this.stableStat(key, resource, signal);
    // A version is not trusted if it has mismatched before, or if it differs between two requests.
    const isTrusted =
      info.version !== undefined &&
      !mismatched?.includes(info.version) &&
      (!(info.redirected || mismatched) || isSameVersion(info, await this.stableStat(key, newResource(), signal)));
    // With no version, nothing ties the length or the redirect that was seen to the bytes that will be read.
    const description = isTrusted ? info : unversioned(info.unversionedReuse);
    const { identity, isPrivate } = await this.identities.of(url, client.proxyFor(url), description.reuse, isTrusted);
    return { ...this.file(key, isTrusted ? resource : newResource(), description, identity), isPrivate };
  }

  private async stableStat(key: string, resource: HttpResource, signal: AbortSignal): Promise<HttpStat> {
    const stat = () => this.context.remote.retrying(signal, () => resource.stat(signal));
    const { info, isStable } = await this.timestamps.waitOut(key, signal, stat);
    if (!isStable && info.stampsWrites) throw stillChanging(resource.name);
    if (!isStable) return unversioned(info.unversionedReuse);
    if (info.strongEtag === undefined || info.sizeBytes !== undefined) return info;
    // A CDN learns the length from the first request. Asking again lets nodes that probe together agree on it.
    const again = await stat();
    return again.validator === info.validator ? again : info;
  }

  private file(key: string, resource: HttpResource, info: HttpStat, identity: string): OriginFile {
    const noteMismatch = () => {
      const others = (this.mismatched.get(key) ?? []).filter((version) => version !== info.version);
      this.mismatched.set(key, [...others, info.version].slice(-MAX_MISMATCHES));
    };
    const selfConfirming = isSigned(resource.url) && info.strongEtag !== undefined;
    const file = this.context.remote.file({
      ...info,
      name: resource.name,
      identity,
      // A signature is checked when a request begins, and may expire before the last byte.
      oneRequestFromMs: surelyValidUntilMs(resource.url),
      selfConfirming,
      open: (start, end, signal, via) =>
        resource.open(info, start, end, selfConfirming, { signal, via }).catch((error) => {
          if (hasCode(error, 'CHANGED', 'NOT_FOUND')) noteMismatch();
          throw error;
        }),
      async currentVersion(signal, readBytes) {
        const now = await resource.stat(signal, info);
        if (isSameVersion(info, now, readBytes)) return info.version;
        noteMismatch();
        return now.version;
      },
    });
    const { validator, strongEtag, sizeBytes } = info;
    const awaitsSize = validator !== undefined && strongEtag !== undefined && sizeBytes === undefined;
    return { ...file, noteMismatch, versionWithSize: awaitsSize ? (size) => versionOf(validator, size) : undefined };
  }
}
