/** A block source gives a file's blocks to whatever sends them. */
import type { Block } from './block.ts';
import type { Content } from './manifest.ts';

export interface BlockSource {
  /** Waits for a block, which the caller then owns. Past the last block, gives what the whole file is. */
  read(index: number, signal?: AbortSignal): Promise<Block | Content>;
  close(): Promise<void>;
}
