/** What a parent does with the time in which it sends a child no block. The child is told, and so knows who holds it up. */
import { BLOCK_BYTES } from '../../content/block.ts';
import type { Heartbeat } from './block-channel.ts';
import { StallMeter } from './stall-meter.ts';

export interface Upload {
  readonly key: string;
  /** The times are added to it, and it is emptied whenever it is sent. */
  readonly heartbeat: Heartbeat;
  /** It is `starved` if the block has yet to reach this node, and this node is ready for it. */
  state(): 'sending' | 'starved' | 'stalled';
}

export class UploadTimes {
  private readonly uploads = new Set<Upload>();
  private readonly stalls = new StallMeter();

  /** Accounts for the upload until the returned function is called. */
  watch(upload: Upload): () => void {
    const { heartbeat } = upload;
    const unwatch = this.stalls.watch((elapsedMs, stalledMs) => {
      const state = upload.state();
      heartbeat.starvedMs += state === 'starved' ? elapsedMs - stalledMs : 0;
      heartbeat.stalledMs += state === 'stalled' ? elapsedMs : stalledMs;
    });
    this.uploads.add(upload);
    return () => {
      unwatch();
      this.uploads.delete(upload);
    };
  }

  sent(key: string, lengthBytes: number): void {
    for (const other of this.uploads) if (other.key !== key) other.heartbeat.otherBlocks += lengthBytes / BLOCK_BYTES;
  }
}
