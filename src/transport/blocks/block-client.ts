/** The child's end of the block channel. */

import { connect as connectTcp, type OnReadOpts } from 'node:net';
import { connect as connectTls, createSecureContext } from 'node:tls';
import * as v from 'valibot';
import { type Address, blockAddress, formatAddress } from '../../cluster/address.ts';
import { contentSchema } from '../../cluster/message-fields.ts';
import { incompatibilityOf, PROTOCOL } from '../../cluster/protocol.ts';
import type { Block, BlockPool } from '../../content/block.ts';
import type { Content } from '../../content/manifest.ts';
import { blockAfter } from '../../content/stride.ts';
import type { EdgeSample } from '../../scheduler/node/block-latency.ts';
import type { OnFault } from '../fault-log.ts';
import { decodeJson } from '../json.ts';
import { PSK_IDENTITY, type Subscription, TLS_OPTIONS } from './block-channel.ts';
import { FrameSigner } from './frame-signer.ts';
import type { Frame } from './frames.ts';
import { ParentConnection, StaleConnection, type Subscriber } from './parent-connection.ts';
import { StallMeter } from './stall-meter.ts';

/** Beyond these, each new connection closes the oldest idle ones. */
const MAX_IDLE_CONNECTIONS = 64;

export interface BlockSink {
  /** A sink that takes at most one block holds nothing up, so it can share a connection. */
  readonly isSmall?: boolean;
  /** Takes a verified block, and owns it. A returned promise holds the parent back until it settles. */
  take(block: Block): Promise<void> | undefined;
  /** A block is still arriving. */
  trickled?(): void;
  timed?(sample: EdgeSample): void;
}

/** A parent is dialled in cleartext only if this agent allows that too. */
export type Parent = Address & { readonly cleartext?: boolean };

export class DamagedBlock extends Error {
  override readonly name = 'DamagedBlock';
}
class Refusal extends Error {}

export class BlockClient {
  private readonly secureContext = createSecureContext(TLS_OPTIONS);
  /** Connections are kept, each with its address, since a handshake costs more than a small file does. */
  private readonly connections = new Map<ParentConnection, string>();
  private readonly stalls = new StallMeter();

  constructor(
    private readonly key: Buffer,
    private readonly pool: BlockPool,
    private readonly onFault?: OnFault,
    private readonly allowsCleartext = false,
  ) {}

  /** Passes the subscribed blocks to the sink in order, and resolves with what the parent says the whole file is. */
  async subscribe(parent: Parent, subscription: Subscription, sink: BlockSink, signal: AbortSignal): Promise<Content> {
    signal.throwIfAborted();
    const rest = { ...subscription };
    // The parent may close a connection just as it is used again, or may have restarted.
    for (;;) {
      try {
        return await receive(this.find(parent, sink) ?? this.open(parent), rest, sink, signal, this.stalls);
      } catch (error) {
        if (!(error instanceof StaleConnection)) throw error;
      }
    }
  }

  /** Resolves if the peer's block port takes a new connection, which it shows by refusing a file that nobody has. */
  async probe({ host, port }: Address): Promise<void> {
    const nothing = { key: 'k', first: 0, step: 1, run: 1 };
    const connection = this.open({ host, port });
    try {
      await receive(connection, nothing, { take: () => undefined }, new AbortController().signal, this.stalls);
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof StaleConnection)) throw error;
    } finally {
      connection.close();
    }
  }

  close(): void {
    for (const connection of this.connections.keys()) connection.close();
  }

  private find(parent: Address, { isSmall }: BlockSink): ParentConnection | undefined {
    const wanted = formatAddress(parent);
    for (const [connection, address] of this.connections) {
      if (address === wanted && (isSmall ? connection.hasRoomToShare : connection.isIdle)) return connection;
    }
    return undefined;
  }

  private open(parent: Parent): ParentConnection {
    const idle = [...this.connections.keys()].filter(({ isIdle }) => isIdle);
    for (const surplus of idle.slice(0, -MAX_IDLE_CONNECTIONS)) surplus.close();
    const options = {
      ...blockAddress(parent),
      secureContext: this.secureContext,
      pskCallback: () => ({ identity: PSK_IDENTITY, psk: this.key }),
      // The key is the identity. A server that offers a certificate instead is refused, since no issuer is trusted.
      rejectUnauthorized: true,
      checkServerIdentity: () => undefined,
    };
    const signer = this.allowsCleartext && parent.cleartext ? new FrameSigner(this.key, 'child') : undefined;
    const connect = (onread: OnReadOpts) =>
      signer ? connectTcp({ ...blockAddress(parent), onread }) : connectTls(Object.assign({ onread }, options));
    const connection: ParentConnection = new ParentConnection(
      connect,
      signer,
      this.pool,
      () => this.connections.delete(connection),
      (error) => this.onFault?.(blockAddress(parent), 'sent a frame that could not be handled', error),
    );
    this.connections.set(connection, formatAddress(parent));
    return connection;
  }
}

/** Moves `subscription.first` on as blocks come, so that a second call asks for the rest. */
function receive(
  connection: ParentConnection,
  subscription: Subscription,
  sink: BlockSink,
  signal: AbortSignal,
  stalls: StallMeter,
) {
  const { promise, resolve, reject } = Promise.withResolvers<Content>();
  const takeBlock = (block: Block) => {
    if (block.index !== subscription.first) throw new Error('it sent a block out of turn');
    if (!block.isIntact()) throw new DamagedBlock(`it sent a damaged copy of block ${subscription.first}`);
    subscription.first = blockAfter(subscription.first, subscription);
    const backlog = sink.take(block);
    if (backlog) connection.pauseUntil(backlog.catch(fail));
  };
  const take = (frame: Frame) => {
    try {
      if (frame.kind === 'block') takeBlock(frame.block);
      else if (frame.kind === 'end') resolve(decodeJson(contentSchema, frame.body));
      else throw incompatibilityOf(decodeJson(v.unknown(), frame.body)) ?? new Refusal('it no longer has the file');
    } catch (error) {
      fail(error);
    }
  };
  const fail = (error: unknown) => {
    reject(error);
    cancel();
  };
  let absentMs = 0;
  const noteStall = (_elapsedMs: number, stalledMs: number) => {
    absentMs += stalledMs;
  };
  const unwatch = sink.isSmall ? undefined : stalls.watch(noteStall);
  const timed: Subscriber['timed'] = (sample) => {
    sink.timed?.({ ...sample, absentMs });
    absentMs = 0;
  };
  const request = { ...PROTOCOL, ...subscription };
  const cancel = connection.subscribe(request, sink.isSmall ?? false, {
    take,
    fail,
    trickled: () => sink.trickled?.(),
    timed,
  });
  const abort = () => fail(signal.reason);
  signal.addEventListener('abort', abort);
  if (signal.aborted) abort();
  return promise.finally(() => {
    unwatch?.();
    signal.removeEventListener('abort', abort);
  });
}
