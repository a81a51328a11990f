/** The interfaces between the origins and the rest of the program. */

import type { Settings } from '../api/settings.ts';
import type { Finding } from '../api/socket-api.ts';
import type { Chunk } from '../content/block.ts';
import type { AllowList } from './allow-list.ts';
import type { Mounts } from './mounts.ts';
import type { HttpClient } from './network/http-client.ts';
import type { Offload } from './network/thread-request.ts';
import type { RemoteFiles } from './ranges/remote-files.ts';
import type { RetryPolicy } from './retry-policy.ts';

export interface Origin {
  probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource>;
  close?(): Promise<void>;
}

export type CreateOrigin = (context: OriginContext) => Origin;

/** An origin's check for `doctor`. It contacts no server, and gives a note if nothing is set. */
export type Examine = (settings: Settings, options: Pick<OriginsOptions, 'hdfsHttp'>) => Omit<Finding, 'check'>;

export interface OriginsOptions {
  /** The URL of the built `disk-worker.ts`. */
  readonly workerUrl: URL;
  readonly hdfsHttp?: string;
  /** A shared agent's list, which is checked at every redirect and for every local file that is opened. */
  readonly allow?: AllowList;
  /** The cluster's secret, which keeps outsiders from guessing a password from an identity. */
  readonly secret?: Uint8Array;
  readonly retryPolicy?: RetryPolicy;
}

export interface OriginContext extends OriginsOptions {
  readonly mounts: Mounts;
  readonly remote: RemoteFiles;
  httpClient(settings: Settings): Promise<HttpClient>;
}

export interface ReadOptions {
  readonly maxConnections?: number;
  /** Lets other threads store some of the blocks themselves. Without it, every chunk is bytes. */
  readonly offload?: Offload;
}

/** A file as its origin described it at one moment. */
export interface OriginFile {
  readonly type: 'file';
  /**
   * Callers with the same identity may share the file. It is the URI without any signature, plus whatever else the
   * bytes may depend on, such as the host. It must only be hashed, never shown.
   */
  readonly identity: string;
  /** Whether the origin meant it for this caller alone, so that no other node should be given a replica. */
  readonly isPrivate?: boolean;
  /** The URI with its server filled in and no secrets, if it named none, as in `hdfs:///path`. */
  readonly absoluteUri?: string;
  /** Proof that the bytes are unchanged, or undefined if the origin gives none. */
  readonly version: string | undefined;
  readonly sizeBytes: number | undefined;
  /**
   * Yields this version's bytes from `offset` on, and ends only once the origin has confirmed the version, even if
   * nothing was left to read. Throws CHANGED if the version is gone, or if `offset` is above zero and there is no
   * version to resume under. A chunk is valid until the next one is asked for.
   */
  read(offset: number, signal: AbortSignal, options?: ReadOptions): AsyncIterable<Chunk>;
  /** Set if the length is not known yet. Gives the version that a later probe will find with that length. */
  versionWithSize?(sizeBytes: number): string;
  /** Records that another node's read did not find this version, so that the next probe checks more. */
  noteMismatch?(): void;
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
