/** A block source gives a file's blocks to whatever sends them. */
import type { Block } from './block.ts';
import type { TableMemory } from './block-table.ts';
import type { Content } from './manifest.ts';

/** What another thread needs to use an open file. A file that is complete has no states. */
export type SharedFile = { readonly fd: number } & (TableMemory | Omit<TableMemory, 'states'>);

export interface BlockSource {
  /** Zero if the size is not known. */
  readonly sizeBytes: number;
  /** Waits for a block, which the caller then owns. Past the last block, gives what the whole file is. */
  read(index: number, signal?: AbortSignal): Promise<Block | Content>;
  /** Gives the block if that takes no wait. Such a source is not read ahead. */
  readNow?(index: number): Block | undefined;
  /** If the file is still arriving, this says whether this node is ready for the block, and has not been given it. */
  isStarvedOf?(index: number): boolean;
  /** Lets another thread read the file until the source is closed, if that is possible. */
  share?(signal: AbortSignal): Promise<SharedFile | undefined>;
  close(): Promise<void>;
}
