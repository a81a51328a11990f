/** A node's running transfers: at most one for each key, and only for what is not in its cache. */

import { DcacheError } from '../api/errors.ts';
import { unlessAborted } from '../async/waiting.ts';
import { fitsOneBlock } from '../content/block.ts';
import { isCidKey } from '../scheduler/keys.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { PinSet } from '../store/retention/pins.ts';
import { nobodyHas } from '../transfer/transfer.ts';
import { Admission, LIMITS } from './admission.ts';
import { Download, type DownloadContext, type FileRequest } from './download.ts';

export interface Requester {
  readonly pins: PinSet;
  readonly signal: AbortSignal;
  /** The step is told what the caller waits for: a check of what is on disk, the cluster, or other transfers. */
  readonly step?: { enter(phase: 'check' | 'join' | 'queue'): void };
}

export class Downloads {
  readonly running = new Map<string, Download>();
  private readonly admissions = { small: new Admission(LIMITS.small), large: new Admission(LIMITS.large) };

  constructor(
    private readonly context: Omit<DownloadContext, 'ended'>,
    private readonly stopping: AbortSignal,
  ) {}

  /** The key's entry, pinned; or else its transfer, which the caller must wait for at once. */
  async find(request: FileRequest, { pins, signal, step }: Requester): Promise<Entry | Download> {
    const { store, control, client } = this.context;
    const { key, replica } = request;
    // Each wait takes time, in which a transfer may begin or end.
    for (;;) {
      step?.enter('check');
      signal.throwIfAborted();
      const cached = store.catalog.byKey(key) && (await unlessAborted(store.files.find(key, pins), signal));
      if (cached) return cached;
      const running = this.running.get(key);
      if (running && replica !== 'later') running.transfer.promote();
      if (running && !replica) running.reserveForTask();
      if (running) return running;
      if (!client && isCidKey(key)) throw new DcacheError('NOT_FOUND', nobodyHas(request.label).message);

      const resuming = store.verifyPartial(key);
      if (resuming) await unlessAborted(resuming, signal);
      if (!control.hasJoined) {
        step?.enter('join');
        await unlessAborted(control.joined(), signal);
      }
      step?.enter('queue');
      const isSmall = fitsOneBlock(request.origin?.sizeBytes ?? request.sizeBytes);
      let started: Download | undefined;
      const start = () => {
        // An agent with no peers has nobody to share a job's reads with.
        started = this.start(client ? request : { ...request, job: undefined });
        return started?.result;
      };
      if (isSmall) await this.admissions.small.enter(key, replica ?? 'task', signal, start);
      else await this.admissions.large.enter(key, replica ?? 'task', signal, start, request.job);
      if (started) return started;
    }
  }

  async failAll(reason: unknown): Promise<void> {
    const downloads = [...this.running.values()];
    for (const download of downloads) download.fail(reason);
    await Promise.allSettled(downloads.map(({ result }) => result));
  }

  private start(request: FileRequest): Download | undefined {
    const { key } = request;
    this.stopping.throwIfAborted();
    if (this.running.has(key) || this.context.store.catalog.byKey(key)) return undefined;
    const download = new Download(request, { ...this.context, ended: () => this.running.delete(key) });
    this.running.set(key, download);
    return download;
  }
}
