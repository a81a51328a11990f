/** The way in to every origin: picks the scheme, and loads its module on first use. */

import { DcacheError } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { overlay, type Settings } from '../api/settings.ts';
import { ThreadPool } from '../async/thread-pool.ts';
import type { AllowList } from './allow-list.ts';
import type { Disk } from './file/disk-reader.ts';
import { Mounts } from './file/mounts.ts';
import type { HttpClients } from './http/http-client.ts';
import type { OriginResource } from './origin.ts';
import { Remotes } from './remote.ts';
import { DEFAULT_RETRY_POLICY, type RetryPolicy } from './retry-policy.ts';

export interface OriginsOptions {
  /** That of `disk-worker.ts`, as built. */
  readonly workerUrl: URL;
  /** The NameNode's HTTP address for hdfs:// URIs; several, with commas between them, for HA. */
  readonly hdfsHttp?: string;
  /** For a shared agent: checked again at every redirect, and on every local file that is opened. */
  readonly allow?: AllowList;
  /** Common to the cluster's agents, and unknown outside it. It keeps passwords from being guessed from identities. */
  readonly secret?: Uint8Array;
  readonly retryPolicy?: RetryPolicy;
}

interface Scheme {
  probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource>;
}

export class Origins {
  private readonly env: Settings;
  private readonly mounts: Mounts;
  private readonly threads: ThreadPool<Disk>;
  private readonly remotes: Remotes;
  private readonly loaded: { [family in 'file' | 'http' | 's3' | 'hdfs']?: Promise<Scheme> } = {};
  private readonly overlays = new WeakMap<Settings, Settings>();
  private clients: Promise<HttpClients> | undefined;

  constructor(
    env: NodeJS.ProcessEnv,
    private readonly options: OriginsOptions,
  ) {
    this.env = overlay(env, {});
    this.mounts = new Mounts(options.retryPolicy ?? DEFAULT_RETRY_POLICY);
    this.threads = new ThreadPool(options.workerUrl, options.allow);
    this.remotes = new Remotes(options.retryPolicy ?? DEFAULT_RETRY_POLICY);
  }

  /** Asks the origin what `uri` is now. `settings` are the caller's own variables. */
  async probe(uri: string, signal: AbortSignal, settings?: Settings): Promise<OriginResource> {
    // A password with a bare "/" in it is the usual reason, and nothing then shows where it ends.
    if (!URL.canParse(uri))
      throw new DcacheError('USAGE', `${redact(uri.replace(/\/\/.*@/s, '//'))} is not a valid URI`);
    return (await this.schemeOf(uri)).probe(uri, signal, settings ? this.overlaid(settings) : this.env);
  }

  /** Loads the HTTP client, which takes a tenth of a second, so that an agent's first fetch need not. */
  async preload(): Promise<void> {
    await (await import('./http/http-client.ts')).warmUp();
    await this.schemeOf('http://localhost');
  }

  async close(): Promise<void> {
    await (await this.clients)?.close();
    await this.threads.close();
  }

  /** All the resources of a request bring the same object. */
  private overlaid(settings: Settings): Settings {
    const overlaid = this.overlays.get(settings) ?? overlay(this.env, settings);
    this.overlays.set(settings, overlaid);
    return overlaid;
  }

  private schemeOf(uri: string): Promise<Scheme> {
    const { loaded, mounts, remotes } = this;
    const { allow, secret } = this.options;
    const { protocol } = new URL(uri);
    switch (protocol) {
      case 'file:':
        loaded.file ??= import('./file/file-origin.ts').then(
          ({ FileOrigin }) => new FileOrigin(mounts, this.threads, allow),
        );
        return loaded.file;
      case 'http:':
      case 'https:':
        loaded.http ??= import('./http/http-origin.ts').then(
          async ({ HttpOrigin }) => new HttpOrigin(await this.http(), remotes, allow, secret),
        );
        return loaded.http;
      case 's3:':
      case 's3a:':
      case 's3n:':
        loaded.s3 ??= import('./s3/s3-origin.ts').then(
          async ({ S3Origin }) => new S3Origin(await this.http(), remotes, mounts),
        );
        return loaded.s3;
      case 'hdfs:':
      case 'webhdfs:':
      case 'swebhdfs:':
        loaded.hdfs ??= import('./hdfs/hdfs-origin.ts').then(
          async ({ HdfsOrigin }) => new HdfsOrigin(await this.http(), remotes, mounts, this.options.hdfsHttp),
        );
        return loaded.hdfs;
      default: {
        const known = 'http, https, s3, s3a, s3n, hdfs, webhdfs, swebhdfs, file or a path';
        throw new DcacheError('USAGE', `${redact(uri)} has the unknown scheme "${protocol}"; use ${known}`);
      }
    }
  }

  private http(): Promise<HttpClients> {
    this.clients ??= import('./http/http-client.ts').then(
      ({ HttpClients }) => new HttpClients(this.remotes.retryPolicy),
    );
    return this.clients;
  }
}
