/** What every origin offers, whatever its scheme. */

/** A file as its origin described it at one moment. */
export interface OriginFile {
  readonly type: 'file';
  /** What names the file on every node: its URI, less any signature that differs from caller to caller. */
  readonly identity: string;
  /** Proof that the bytes are unchanged, or undefined if the origin gives none. */
  readonly version: string | undefined;
  readonly sizeBytes: number | undefined;
  /**
   * Yields this version's bytes from `offset` on, and ends only once the origin has confirmed the version, even if
   * nothing was left to read. Throws CHANGED if the version is gone, or if `offset` is above zero and there is no
   * version to resume under. A chunk is valid until the next one is asked for.
   */
  read(offset: number, signal: AbortSignal): AsyncIterable<Uint8Array>;
}
