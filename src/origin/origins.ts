/** The way in to every origin: picks the scheme, and loads its module on first use. */

import { DcacheError } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import { Mounts } from './mounts.ts';
import type { OriginResource } from './origin.ts';
import { PATIENCE, type Patience } from './patience.ts';

interface Scheme {
  probe(url: URL, signal: AbortSignal): Promise<OriginResource>;
  close?(): Promise<void>;
}

export class Origins {
  private http?: Promise<Scheme>;
  private file?: Promise<Scheme>;
  private readonly patience: Patience;
  private readonly mounts: Mounts;

  constructor(
    private readonly env: NodeJS.ProcessEnv,
    options: { readonly patience?: Patience } = {},
  ) {
    this.patience = options.patience ?? PATIENCE;
    this.mounts = new Mounts(this.patience);
  }

  /** Asks the origin what `uri` is now. */
  async probe(uri: string, signal: AbortSignal): Promise<OriginResource> {
    // The parser's own error would quote the URI, secrets and all.
    if (!URL.canParse(uri)) throw new DcacheError('USAGE', `${redact(uri)} is not a valid URI`);
    const url = new URL(uri);
    return (await this.schemeOf(url)).probe(url, signal);
  }

  async close(): Promise<void> {
    await Promise.all([this.http, this.file].map(async (scheme) => (await scheme)?.close?.()));
  }

  private schemeOf(url: URL): Promise<Scheme> {
    switch (url.protocol) {
      case 'http:':
      case 'https:':
        this.http ??= import('./http.ts').then(({ HttpOrigin }) => new HttpOrigin(this.env, this.patience));
        return this.http;
      case 'file:':
        this.file ??= import('./file.ts').then(({ FileOrigin }) => new FileOrigin(this.mounts));
        return this.file;
      default:
        throw new DcacheError(
          'USAGE',
          `${redact(url.href)} has the unknown scheme "${url.protocol}"; use http, https, file or a path`,
        );
    }
  }
}
