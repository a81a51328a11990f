/**
 * The state and the digest of each block of an arriving file, in memory that threads share. A thread claims a block before
 * it writes it, so a block that comes twice is written once, and its digest is always that of the bytes on disk.
 */
import { sharedIntegers } from '../async/shared-memory.ts';
import { type Block, blockCount, blockLength, DIGEST_BYTES } from './block.ts';

/** Only the main thread writes or reads a block that is abandoned. */
const STATES = ['missing', 'claimed', 'written', 'abandoned'] as const;
type State = (typeof STATES)[number];

export interface TableMemory {
  readonly sizeBytes: number;
  readonly states: Int32Array;
  readonly digests: Uint8Array;
}

export class BlockTable {
  constructor(readonly memory: TableMemory) {}

  static forFile(sizeBytes: number): BlockTable {
    const count = blockCount(sizeBytes);
    const digests = new Uint8Array(new SharedArrayBuffer(count * DIGEST_BYTES));
    return new BlockTable({ sizeBytes, states: sharedIntegers(count), digests });
  }

  /** Returns the block's former state. If that is `missing`, the caller must now write the block or abandon it. */
  claim({ index, lengthBytes }: Pick<Block, 'index' | 'lengthBytes'>): State {
    if (lengthBytes === blockLength(index, this.memory.sizeBytes)) return this.change(index, 'missing', 'claimed');
    // The file does not have the size that it was said to have.
    this.abandonMissing();
    return 'abandoned';
  }

  markWritten(index: number, digest: Uint8Array): void {
    if (index >= this.memory.states.length) return;
    this.memory.digests.set(digest, index * DIGEST_BYTES);
    this.change(index, 'claimed', 'written');
  }

  abandon(index: number): void {
    if (index < this.memory.states.length) this.change(index, 'claimed', 'abandoned');
  }

  abandonMissing(): void {
    for (const index of this.memory.states.keys()) this.change(index, 'missing', 'abandoned');
  }

  digestOf(index: number): Uint8Array {
    return this.memory.digests.subarray(index * DIGEST_BYTES, (index + 1) * DIGEST_BYTES);
  }

  stateOf(index: number): State {
    const { states } = this.memory;
    return index < states.length ? (STATES[Atomics.load(states, index)] as State) : 'missing';
  }

  /** Gives what to wait for, unless the block is written or abandoned. The wait may end early. */
  whileUnsettled(index: number): Promise<unknown> | string | undefined {
    const { states } = this.memory;
    const state = Atomics.load(states, index);
    return state < STATES.indexOf('written') ? Atomics.waitAsync(states, index, state).value : undefined;
  }

  /** Ends the waits for a block. */
  wake(index: number): void {
    if (index < this.memory.states.length) Atomics.notify(this.memory.states, index);
  }

  private change(index: number, from: State, to: State): State {
    const { states } = this.memory;
    const former = STATES[Atomics.compareExchange(states, index, STATES.indexOf(from), STATES.indexOf(to))] as State;
    if (former === from && to !== 'claimed') this.wake(index);
    return former;
  }
}
