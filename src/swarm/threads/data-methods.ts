/** What a data thread does for the main thread: it serves children, follows parents, reads origins, and hashes and writes. */
import type { Channel } from '../../async/channel.ts';
import { type Block, BlockCutter, BlockPool } from '../../content/block.ts';
import type { HttpClients } from '../../origin/network/http-client.ts';
import type { Begin, OnChunk, ThreadRequest } from '../../origin/network/thread-request.ts';
import { DEFAULT_RETRY_POLICY } from '../../origin/retry-policy.ts';
import { type OnReport, ThreadWriter, type WritableFile } from '../../store/downloads/thread-writer.ts';
import type { Subscription } from '../../transport/blocks/block-channel.ts';
import { BlockClient, type Parent } from '../../transport/blocks/block-client.ts';
import { acceptInTurns, type Turns } from '../../transport/blocks/block-port.ts';
import { BlockServer, type OpenSource, type ServerSettings } from '../../transport/blocks/block-server.ts';
import { LinkPriority } from '../../transport/blocks/link-priority.ts';
import type { OnFault } from '../../transport/fault-log.ts';
import { type OnSample, sinkFor } from '../block-sink.ts';
import { type Borrow, borrow } from './lent-source.ts';
import { storeBody } from './store-body.ts';

/** A thread's writers share these, but each can receive one block while another is written. */
const UNWRITTEN_BLOCKS = { shared: 16, each: 2 };

export interface WorkerData {
  /** How many data threads there are. */
  readonly count: number;
  /** An agent that has no peers has no settings for them. */
  readonly settings: ServerSettings | undefined;
  readonly downlink: LinkPriority['memory'];
}

/** What the main thread does for a data thread. */
export interface MainApi {
  lendSource(subscription: Subscription, borrow: Borrow): Promise<void>;
  onFault: OnFault;
}

export class DataMethods {
  readonly #pool = new BlockPool();
  readonly #onFault: OnFault = (...fault) => void this.main('onFault', ...fault);
  #writerCount = 0;
  #client: BlockClient | undefined;
  #httpClients: Promise<HttpClients> | undefined;

  constructor(
    private readonly data: WorkerData,
    private readonly main: Channel<MainApi>['call'],
  ) {}

  ready(): void {}

  /** Serves children until the signal aborts, and resolves once they have gone to another thread. */
  async serve(turns: Turns, signal: AbortSignal): Promise<void> {
    const open: OpenSource = (subscription) => borrow((use) => this.main('lendSource', subscription, use), this.#pool);
    const server = new BlockServer(this.data.settings as ServerSettings, this.#pool, open, this.#onFault);
    await acceptInTurns(turns, server, signal);
  }

  subscribe(
    file: WritableFile,
    onReport: OnReport,
    parent: Parent,
    subscription: Subscription,
    onSample: OnSample,
    signal: AbortSignal,
  ) {
    const { key, cleartextBlocks } = this.data.settings as ServerSettings;
    this.#client ??= new BlockClient(Buffer.from(key), this.#pool, this.#onFault, cleartextBlocks);
    const client = this.#client;
    const yieldsTo = subscription.background ? new LinkPriority(this.data.downlink) : undefined;
    return this.#write(file, onReport, (writer) => {
      const put = (block: Block) => writer.put(block);
      return client.subscribe(parent, subscription, sinkFor(put, writer, onSample, yieldsTo), signal);
    });
  }

  /** Makes a request of an origin. The main thread judges the reply's head, and says where its body belongs. */
  async request(
    file: WritableFile,
    onReport: OnReport,
    { settings, server, raw }: ThreadRequest,
    begin: Begin,
    onChunk: OnChunk,
    signal: AbortSignal,
  ): Promise<void> {
    this.#httpClients ??= import('../../origin/network/http-client.ts').then(
      ({ HttpClients }) => new HttpClients(DEFAULT_RETRY_POLICY),
    );
    const response = await (await this.#httpClients).for(settings).raw(new URL(server), { ...raw, signal });
    const { statusCode, headers, headersDistinct } = response;
    const span = await begin({ statusCode, headers, headersDistinct });
    if (span)
      return this.#write(file, onReport, (writer) =>
        storeBody(response, span, writer, this.#pool, onChunk, this.data.count),
      );
    for await (const chunk of response) await onChunk(new Uint8Array(chunk));
  }

  /** Hashes and writes the first bytes of the buffer, as the blocks from `firstIndex` on, and gives the buffer back. */
  store(file: WritableFile, onReport: OnReport, firstIndex: number, buffer: ArrayBuffer, lengthBytes: number) {
    return this.#write(file, onReport, async (writer) => {
      const cutter = new BlockCutter(firstIndex, this.#pool);
      for (const block of cutter.add(new Uint8Array(buffer, 0, lengthBytes))) await writer.put(block);
      for (const block of cutter.end()) await writer.put(block);
      return buffer;
    });
  }

  async #write<T>(file: WritableFile, onReport: OnReport, use: (writer: ThreadWriter) => Promise<T>): Promise<T> {
    const maxBlocks = () => Math.max(UNWRITTEN_BLOCKS.each, UNWRITTEN_BLOCKS.shared / this.#writerCount);
    const writer = new ThreadWriter(file, onReport, maxBlocks);
    this.#writerCount++;
    try {
      return await use(writer);
    } finally {
      await writer.close();
      this.#writerCount--;
    }
  }
}

export type WorkerApi = Pick<DataMethods, keyof DataMethods>;
