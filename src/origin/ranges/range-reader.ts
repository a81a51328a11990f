/** Reads a file as ranges, several at a time where that is faster, and yields their bytes in order. */

import { DcacheError } from '../../api/errors.ts';
import { allowManyListeners, Condition } from '../../async/waiting.ts';
import { BLOCK_BYTES, blockCount, type Chunk } from '../../content/block.ts';
import { changed } from '../failures.ts';
import { ThreadRequests } from '../network/thread-request.ts';
import type { ReadOptions } from '../origin.ts';
import { BackOff, type RetryPolicy, TransientError } from '../retry-policy.ts';
import { ConcurrencyControl } from './concurrency-control.ts';

/** The most that all reads together may request ahead of their consumers. */
const READ_AHEAD_BYTES = 48 * 1024 * 1024;
/** How far the first range in the queue may run ahead of a busy consumer. */
const SLACK_BYTES = 1024 * 1024;
/** Counts finished ranges too. It lets others overtake a slow connection, and bounds what is buffered. */
const MAX_RANGES_PER_CONNECTION = 3;

/** One reply's bytes, which may begin before those asked for, and end before or after them. */
export interface RangeReply {
  readonly start: number;
  /** Where the reply says that it ends, if it does. */
  readonly end: number | undefined;
  /** Whether the file ends with it, which matters only if the file's length is unknown. */
  readonly isLast?: boolean;
  readonly body: AsyncIterable<Chunk>;
}

export interface RangeSource {
  readonly name: string;
  readonly sizeBytes: number | undefined;
  /** Whether the version is strong enough to join the bytes of two replies. */
  readonly joinable: boolean;
  /** From this time on, the rest is read in one request, since a later one may be refused. */
  readonly oneRequestFromMs?: number;
  /** Asks once for the bytes from `start` up to `end`, which may be Infinity. Throws CHANGED on another version. */
  open(start: number, end: number, signal: AbortSignal, via?: ThreadRequests): Promise<RangeReply>;
}

export class ReadAheadBudget {
  freeBytes = READ_AHEAD_BYTES;
}

interface Range {
  readonly start: number;
  /** The next byte to arrive. */
  position: number;
  end: number;
  /** Its share of the budget. A range that is first in the queue is streamed, and needs none; nor does one that is stored. */
  readonly reservedBytes: number;
  /** Another thread makes the first attempt, and stores what it gets. A later one may begin inside a block. */
  via: ThreadRequests | undefined;
  readonly chunks: Chunk[];
  queuedBytes: number;
  state: { type: 'running' | 'done' } | { type: 'failed'; error: unknown };
  readonly stop: AbortController;
}

export class RangeReader {
  private readonly queue: Range[] = [];
  private readonly control: ConcurrencyControl;
  private readonly moved = new Condition();
  private readonly end: number;

  constructor(
    private readonly source: RangeSource,
    /** The first byte that no range covers yet. */
    private next: number,
    private readonly retryPolicy: RetryPolicy,
    private readonly budget: ReadAheadBudget,
    private readonly options: ReadOptions = {},
  ) {
    this.control = new ConcurrencyControl(options.offload !== undefined, options.maxConnections);
    this.end = source.sizeBytes ?? Infinity;
  }

  async *read(signal: AbortSignal): AsyncIterable<Chunk> {
    const stop = () => this.dropFrom(0);
    signal.throwIfAborted();
    allowManyListeners(signal).addEventListener('abort', stop);
    try {
      this.launch();
      for (;;) {
        signal.throwIfAborted();
        const first = this.queue[0];
        if (first === undefined) return;
        const chunk = first.chunks.shift();
        if (chunk !== undefined) {
          first.queuedBytes -= heldBytes(chunk);
          this.moved.notify();
          const givenAtMs = performance.now();
          yield chunk;
          this.control.busy(performance.now() - givenAtMs);
        } else if (first.state.type === 'failed') throw first.state.error;
        else if (first.state.type === 'done') this.advance(first);
        else await this.moved.until(() => first.chunks.length > 0 || first.state.type !== 'running', signal);
      }
    } finally {
      signal.removeEventListener('abort', stop);
      stop();
    }
  }

  private advance(finished: Range): void {
    this.queue.shift();
    this.budget.freeBytes += finished.reservedBytes;
    this.moved.notify();
    this.launch();
  }

  private launch(): void {
    const { joinable, oneRequestFromMs = Infinity } = this.source;
    const divisible = joinable && Date.now() < oneRequestFromMs && this.end !== Infinity;
    while (this.next < this.end && this.hasRoom()) {
      const remainingBytes = this.end - this.next;
      const offload = divisible && this.control.wantsThreads ? this.options.offload : undefined;
      let bytes = divisible ? this.control.rangeBytes(remainingBytes) : remainingBytes;
      // Threads store whole blocks, so a short range first leads up to a block's edge.
      const toEdgeBytes = BLOCK_BYTES - (this.next % BLOCK_BYTES);
      const via = offload && toEdgeBytes === BLOCK_BYTES ? new ThreadRequests(offload) : undefined;
      if (offload) bytes = Math.min(remainingBytes, via ? blockCount(bytes) * BLOCK_BYTES : toEdgeBytes);
      const reservedBytes = this.queue.length === 0 || via ? 0 : bytes;
      if (reservedBytes > this.budget.freeBytes) return;
      this.budget.freeBytes -= reservedBytes;
      const range: Range = {
        start: this.next,
        position: this.next,
        end: this.next + bytes,
        reservedBytes,
        via,
        chunks: [],
        queuedBytes: 0,
        state: { type: 'running' },
        stop: new AbortController(),
      };
      this.next = range.end;
      this.queue.push(range);
      void this.run(range);
    }
  }

  /** Ranges that are about to end do not count against the limit. */
  private hasRoom(): boolean {
    const { leadBytes, limit } = this.control;
    if (this.queue.length >= MAX_RANGES_PER_CONNECTION * limit) return false;
    const isEnding = (range: Range) => range.position > range.start && range.end - range.position < leadBytes;
    return this.queue.filter((range) => range.state.type === 'running' && !isEnding(range)).length < limit;
  }

  private async run(range: Range): Promise<void> {
    try {
      await this.fill(range);
      range.state = { type: 'done' };
      this.launch();
    } catch (error) {
      range.state = { type: 'failed', error };
    }
    this.moved.notify();
  }

  private async fill(range: Range): Promise<void> {
    let backOff = new BackOff(this.retryPolicy);
    const { signal } = range.stop;
    while (range.position < range.end) {
      if (range.position > 0 && !this.source.joinable) {
        // The origin may be unchanged, but this code makes the fetch probe again.
        throw new DcacheError('CHANGED', `the read of ${this.source.name} broke off, and its origin cannot resume it`);
      }
      const wasFirst = range === this.queue[0];
      const from = range.position;
      const { limit } = this.control;
      try {
        await this.receive(range);
      } catch (error) {
        signal.throwIfAborted();
        const transient = error instanceof TransientError;
        if (transient && range.position === range.end) return;
        if (range.position > from) backOff = new BackOff(this.retryPolicy);
        else if (!wasFirst) {
          // Servers limit connections with all kinds of errors, so this one is fatal only if it recurs once the range
          // is first.
          this.control.refused(limit);
          await this.moved.until(() => range === this.queue[0], signal);
          if (!transient) continue;
        }
        await backOff.after(error, signal);
      }
    }
  }

  private async receive(range: Range): Promise<void> {
    const { signal } = range.stop;
    const { position: from, via } = range;
    range.via = undefined;
    const askedAtMs = performance.now();
    const reply = await this.source.open(from, range.end, signal, via);
    signal.throwIfAborted();
    this.control.answered(performance.now() - askedAtMs);
    if ((reply.end ?? Infinity) > range.end) this.takeOverRest(range);
    if (reply.start === from) via?.storeBody({ start: from, end: range.end });
    let cursor = reply.start;
    for await (const chunk of reply.body) {
      cursor += chunk.length;
      if (cursor > range.end) throw changed(this.source.name);
      if (cursor <= range.position) continue;
      this.accept(range, 'isStored' in chunk ? chunk : chunk.subarray(chunk.length - (cursor - range.position)));
      await this.moved.until(() => range.queuedBytes <= Math.max(range.reservedBytes, SLACK_BYTES), signal);
    }
    const promised = reply.end ?? this.source.sizeBytes ?? cursor;
    if (range.end === Infinity && reply.isLast && cursor === promised && cursor >= from) range.end = cursor;
    else if (cursor < promised || range.position === from) {
      throw new TransientError('ORIGIN_DOWN', `the origin of ${this.source.name} stopped after ${cursor} bytes`);
    }
  }

  private accept(range: Range, chunk: Chunk): void {
    range.chunks.push(chunk);
    range.queuedBytes += heldBytes(chunk);
    range.position += chunk.length;
    this.control.received(chunk.length, performance.now());
    // A range that has its last byte still has its connection.
    if (range.position < range.end) this.launch();
    if (range === this.queue[0]) this.moved.notify();
  }

  /** The server ignored the range and is sending everything, so other requests would only repeat its bytes. */
  private takeOverRest(range: Range): void {
    this.dropFrom(this.queue.indexOf(range) + 1);
    range.end = this.end;
  }

  /** Cancels the ranges from this index on, and starts no more. */
  private dropFrom(index: number): void {
    this.next = this.end;
    for (const range of this.queue.splice(index)) {
      this.budget.freeBytes += range.reservedBytes;
      range.stop.abort();
    }
  }
}

function heldBytes(chunk: Chunk): number {
  return 'isStored' in chunk ? 0 : chunk.length;
}
