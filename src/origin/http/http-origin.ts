/** The http:// and https:// origin: decides which of the versions that a server gives can be trusted. */

import { LRUCache } from 'lru-cache';
import { hasCode } from '../../api/errors.ts';
import type { Settings } from '../../api/settings.ts';
import type { AllowList } from '../allow-list.ts';
import { stillChanging } from '../failures.ts';
import type { OriginFile } from '../origin.ts';
import type { Remotes } from '../remote.ts';
import { Settler } from '../settle.ts';
import type { HttpClients } from './http-client.ts';
import { Identities } from './http-identity.ts';
import { Target } from './http-target.ts';
import { type Description, isSameVersion, unversioned, versionOf } from './http-version.ts';
import { isSigned, surelyValidUntilMs, withoutCredentials } from './signed-url.ts';

/** Outlasts the attempts of one fetch. Forgetting a URL costs one more attempt. */
const DOUBTS = { max: 1024, ttl: 5 * 60_000 };
/** For one URL: more than a fetch has attempts. */
const MAX_REFUTED_VERSIONS = 8;

export class HttpOrigin {
  private readonly settler = new Settler();
  private readonly identities: Identities;
  /** By URL, the versions that a probe gave and a read did not find. The file changed, or its server misleads. */
  private readonly refuted = new LRUCache<string, readonly (string | undefined)[]>(DOUBTS);

  constructor(
    private readonly clients: HttpClients,
    private readonly remotes: Remotes,
    private readonly allow: AllowList | undefined,
    secret: Uint8Array | undefined,
  ) {
    this.identities = new Identities(secret);
  }

  async probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginFile> {
    const client = this.clients.for(settings);
    const url = new URL(uri);
    const place = withoutCredentials(url);
    const refuted = this.refuted.get(place);
    const newTarget = () => new Target(client, url, refuted === undefined, this.allow);
    const target = newTarget();
    const seen = await this.settled(place, target, signal);
    // A version that came back after it was gone proves nothing, and nor does one that is new at each look.
    const isTrusted =
      seen.version !== undefined &&
      !refuted?.includes(seen.version) &&
      (!(seen.detoured || refuted) || isSameVersion(seen, await this.settled(place, newTarget(), signal), undefined));
    // With no version, nothing ties the length or the redirect that was seen to the bytes that will be read.
    const description = isTrusted ? seen : unversioned(seen.unversionedReuse);
    const names = await this.identities.of(url, client.proxyFor(url), description.reuse, isTrusted);
    return this.file(url, isTrusted ? target : newTarget(), description, names);
  }

  private async settled(place: string, target: Target, signal: AbortSignal): Promise<Description> {
    const look = () => this.remotes.retrying(signal, () => target.look(signal));
    const { seen, settled } = await this.settler.settle(place, signal, look);
    if (!settled && seen.stampsWrites) throw stillChanging(target.name);
    if (!settled) return unversioned(seen.unversionedReuse);
    if (seen.strongEtag === undefined || seen.sizeBytes !== undefined) return seen;
    // A CDN knows the length once a request has filled its cache. Nodes that ask together should all see it, or none.
    const again = await look();
    return again.validator === seen.validator ? again : seen;
  }

  private file(
    url: URL,
    target: Target,
    seen: Description,
    { identity, isPrivate }: Pick<OriginFile, 'identity' | 'isPrivate'>,
  ): OriginFile {
    const place = withoutCredentials(url);
    const doubt = () => {
      const others = (this.refuted.get(place) ?? []).filter((version) => version !== seen.version);
      this.refuted.set(place, [...others, seen.version].slice(-MAX_REFUTED_VERSIONS));
    };
    // A signature is checked when a request begins, and may expire before the last byte.
    const inOnePieceFromMs = surelyValidUntilMs(url);
    const selfConfirming = isSigned(url) && seen.strongEtag !== undefined;
    const file = this.remotes.file({
      ...seen,
      name: target.name,
      identity,
      inOnePieceFromMs,
      selfConfirming,
      open: (start, end, signal) =>
        target.open(seen, { start, end, needsValidator: selfConfirming }, signal).catch((error) => {
          if (hasCode(error, 'CHANGED', 'NOT_FOUND')) doubt();
          throw error;
        }),
      async currentVersion(signal, readBytes) {
        const now = await target.look(signal, seen);
        if (isSameVersion(seen, now, readBytes)) return seen.version;
        doubt();
        return now.version;
      },
    });
    const { validator, strongEtag, sizeBytes } = seen;
    const awaitsSize = validator !== undefined && strongEtag !== undefined && sizeBytes === undefined;
    return {
      ...file,
      isPrivate,
      doubt,
      versionWithSize: awaitsSize ? (size) => versionOf(validator, size) : undefined,
    };
  }
}
