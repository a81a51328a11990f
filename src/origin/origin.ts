/** What every origin offers, whatever its scheme. */

import type { Settings } from '../api/settings.ts';
import type { Finding } from '../api/socket-api.ts';
import type { AllowList } from './allow-list.ts';
import type { Mounts } from './mounts.ts';
import type { HttpClient } from './network/http-client.ts';
import type { RemoteFiles } from './ranges/remote-files.ts';
import type { RetryPolicy } from './retry-policy.ts';

export interface Origin {
  probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource>;
  close?(): Promise<void>;
}

/** An origin's check for `doctor`. It asks no server, and gives a note if nothing is set. */
export type Examine = (settings: Settings, options: Pick<OriginsOptions, 'hdfsHttp'>) => Omit<Finding, 'check'>;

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

export interface OriginContext extends OriginsOptions {
  readonly mounts: Mounts;
  readonly remote: RemoteFiles;
  httpClient(settings: Settings): Promise<HttpClient>;
}

/** A file as its origin described it at one moment. */
export interface OriginFile {
  readonly type: 'file';
  /**
   * What names the file for all who may share it: its URI, less any signature that differs from caller to caller, and
   * with whatever else the bytes may depend on, such as the host. It is only to be hashed, never shown.
   */
  readonly identity: string;
  /** Whether the origin meant it for this caller alone, so that no other node should be given a replica. */
  readonly isPrivate?: boolean;
  /** Set if the URI left its server to the configuration, as `hdfs:///path` does. It names it, and has no secrets. */
  readonly absoluteUri?: string;
  /** Proof that the bytes are unchanged, or undefined if the origin gives none. */
  readonly version: string | undefined;
  readonly sizeBytes: number | undefined;
  /**
   * Yields this version's bytes from `offset` on, and ends only once the origin has confirmed the version, even if
   * nothing was left to read. Throws CHANGED if the version is gone, or if `offset` is above zero and there is no
   * version to resume under. A chunk is valid until the next one is asked for.
   */
  read(offset: number, signal: AbortSignal): AsyncIterable<Uint8Array>;
  /** Set if the length is unknown for now. Gives the version that a probe will find once the origin tells the length. */
  versionWithSize?(sizeBytes: number): string;
  /** Notes that another node's read of this version ended as CHANGED, so that the next probe takes less on trust. */
  doubt?(): void;
}

export interface FileEntry {
  readonly type: 'file';
  readonly path: string;
  readonly sizeBytes: number;
  /** Has the identity and version that a probe of this file alone would give. */
  readonly file: OriginFile;
}

/** A path is relative to the directory, with "/" between its segments, and never leads out of it. */
export type OriginEntry =
  | FileEntry
  | { readonly type: 'directory'; readonly path: string }
  | { readonly type: 'symlink'; readonly path: string; readonly target: string };

/** A directory and all below it, as its origin listed it. */
export interface OriginDirectory extends Pick<OriginFile, 'identity' | 'absoluteUri'> {
  readonly type: 'directory';
  /** A digest of the entries, with each file's version. */
  readonly version: string;
  /** Sorted by path. Each path occurs once, after its parent, which is always a directory. */
  readonly entries: readonly OriginEntry[];
  /**
   * Yields the bytes of these files, one after another, holding some in memory. Each has its listed length, but only
   * a `confirm` afterwards shows that it had its listed version.
   */
  readWhole(files: readonly FileEntry[], signal: AbortSignal): AsyncIterable<Uint8Array>;
  /** Lists again, and throws CHANGED if that gives another version. */
  confirm(signal: AbortSignal): Promise<void>;
}

export type OriginResource = OriginFile | OriginDirectory;
