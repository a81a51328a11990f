/**
 * Shares Node's file threads, of which there may be only four, among this host's mounts. A call into a hung mount
 * cannot be cancelled, and keeps its thread.
 */

import { LRUCache } from 'lru-cache';
import pLimit, { type LimitFunction } from 'p-limit';
import { DcacheError } from '../api/errors.ts';
import { deadline } from '../async/waiting.ts';
import { MountTable } from '../os/mount-table.ts';
import { bootId } from '../os/process-id.ts';
import { fileError } from './failures.ts';
import type { RetryPolicy } from './retry-policy.ts';

/** However many mounts hang, one thread is left for the cache. */
const THREADS_IN_ALL = 3;
/** If one mount hangs, one thread is left for the others. */
const THREADS_PER_MOUNT = 2;
/** Far more than are in use at one time. */
const MAX_MOUNTS = 256;
/** On these, a path is the same file on every host. An unlisted one costs only a read on each host. */
const SHARED_TYPE =
  /^(nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|afs|wekafs|panfs|pvfs2|dvs|gfs2|ocfs2|fuse\.(ceph-fuse|glusterfs|juicefs|daos|mfs|quobyte))$/;

export class Mounts {
  private readonly threads = pLimit(THREADS_IN_ALL);
  private readonly limits = new LRUCache<string, LimitFunction>({
    max: MAX_MOUNTS,
    memoMethod: () => pLimit(THREADS_PER_MOUNT),
  });
  private readonly table = new MountTable();
  private readonly bootId = bootId();

  constructor(private readonly retryPolicy: RetryPolicy) {}

  /** Runs `calls`, which makes one file call at a time, and stops waiting for it on a stall. */
  async run<T>(path: string, signal: AbortSignal, calls: () => Promise<T>): Promise<T> {
    let abandoned = false;
    const stalled = () => new DcacheError('TIMEOUT', `the file system that holds ${path} does not answer`);
    try {
      signal.throwIfAborted();
      const result = this.queue(path, () => (abandoned ? Promise.reject(stalled()) : calls()));
      return await deadline(result, this.retryPolicy.stallTimeoutMs, stalled, signal);
    } catch (error) {
      abandoned = true;
      signal.throwIfAborted();
      throw fileError(path, error);
    }
  }

  /** Runs `calls` once a thread is free, with no timeout. */
  queue<T>(path: string, calls: () => Promise<T>): Promise<T> {
    return this.limits.memo(this.table.mountOf(path)?.point ?? '/')(this.threads, calls);
  }

  /** An id that no other disk on any host has. It is empty for a file system that hosts share. */
  localDiskOf(device: bigint): string {
    return SHARED_TYPE.test(this.table.typeOf(device) ?? '') ? '' : `${this.bootId} ${device} `;
  }
}
