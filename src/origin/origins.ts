/** The entry point to all origins: picks one by the URI's scheme, and loads it on first use. */

import { DcacheError } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { SCHEMES, schemeOf } from '../api/schemes.ts';
import { overlay, type Settings } from '../api/settings.ts';
import { Mounts } from './mounts.ts';
import type { HttpClients } from './network/http-client.ts';
import type { CreateOrigin, Origin, OriginContext, OriginResource, OriginsOptions } from './origin.ts';
import { RemoteFiles } from './ranges/remote-files.ts';
import { DEFAULT_RETRY_POLICY } from './retry-policy.ts';

export class Origins {
  private readonly env: Settings;
  private readonly context: OriginContext;
  private readonly loaded: Record<string, Promise<Origin>> = {};
  private readonly overlays = new WeakMap<Settings, Settings>();
  private clients: Promise<HttpClients> | undefined;

  constructor(env: NodeJS.ProcessEnv, options: OriginsOptions) {
    const { retryPolicy = DEFAULT_RETRY_POLICY } = options;
    this.env = overlay(env, {});
    this.context = {
      ...options,
      mounts: new Mounts(retryPolicy),
      remote: new RemoteFiles(retryPolicy),
      httpClient: async (settings) => {
        this.clients ??= import('./network/http-client.ts').then(({ HttpClients }) => new HttpClients(retryPolicy));
        return (await this.clients).for(settings);
      },
    };
  }

  /** Asks the origin what `uri` is now. `settings` are the caller's own variables. */
  async probe(uri: string, signal: AbortSignal, settings?: Settings): Promise<OriginResource> {
    // The usual reason is a password with a bare "/", so all that precedes the "@" is hidden.
    if (!URL.canParse(uri))
      throw new DcacheError('USAGE', `${redact(uri.replace(/\/\/.*@/s, '//'))} is not a valid URI`);
    return (await this.originOf(uri)).probe(uri, signal, settings ? this.overlaid(settings) : this.env);
  }

  /** Loads the HTTP client ahead of an agent's first fetch. */
  async preload(): Promise<void> {
    await this.context.httpClient(this.env);
    await this.originOf('http://localhost');
  }

  async close(): Promise<void> {
    (await this.clients)?.close();
    for (const origin of Object.values(this.loaded)) await (await origin).close?.();
  }

  /** Computed once for a request, whose resources all bring the same object. */
  private overlaid(settings: Settings): Settings {
    const overlaid = this.overlays.get(settings) ?? overlay(this.env, settings);
    this.overlays.set(settings, overlaid);
    return overlaid;
  }

  private originOf(uri: string): Promise<Origin> {
    const { protocol } = new URL(uri);
    const name = schemeOf(protocol)?.origin;
    if (name === undefined) {
      const known = `${Object.keys(SCHEMES).join(', ')} or a path`;
      throw new DcacheError('USAGE', `${redact(uri)} has the unknown scheme "${protocol}"; use ${known}`);
    }
    this.loaded[name] ??= import(`./${name}/${name}-origin.ts`).then((module: { createOrigin: CreateOrigin }) =>
      module.createOrigin(this.context),
    );
    return this.loaded[name];
  }
}
