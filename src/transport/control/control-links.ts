/** Ordered messages between agents, each pair on one long-lived libp2p stream that opens on first use. */
import { once } from 'node:events';
import { createServer } from 'node:net';
import type { Connection, Stream } from '@libp2p/interface';
import * as lengthPrefixed from 'it-length-prefixed';
import type { Libp2p } from 'libp2p';
import * as v from 'valibot';
import { hasCode, messageOf } from '../../api/errors.ts';
import { unlessAborted } from '../../async/waiting.ts';
import { type Address, isLoopback, type Peer, Refused } from '../../cluster/address.ts';
import { type LinkMessage, linkMessages } from '../../cluster/link-messages.ts';
import { host, port } from '../../cluster/message-fields.ts';
import { IncompatibleProtocol, incompatibilityOf, PROTOCOL, type Skip, typeOf } from '../../cluster/protocol.ts';
import type { OnFault } from '../fault-log.ts';
import { decodeJson, encodeJson } from '../json.ts';
import { listen } from '../listen.ts';
import { createNode, DIAL_TIMEOUT_MS, toMultiaddr } from './libp2p-node.ts';

const STREAM_NAME = '/dcache-p2p/control';
/** The largest message is the member list, at 130 to 200 bytes a member. */
const MAX_MESSAGE_BYTES = 4 * 1024 * 1024;
/** A peer that has this much waiting for it is not reading. */
const MAX_UNSENT_BYTES = 4 * MAX_MESSAGE_BYTES;
/** This many messages may wait for one dial. A peer that needs more is treated as unreachable. */
const MAX_OUTBOX_MESSAGES = 10_000;
/** The names of the errors for a frame whose length is out of bounds. Nothing after it can be read. */
const BAD_LENGTHS = ['InvalidDataLengthError', 'InvalidDataLengthLengthError', 'InvalidMessageLengthError'];

/** The first frame in each direction. An agent that does not know its own address learns it from `seenAs`. */
const helloSchema = v.object({ host: v.optional(host), port, seenAs: host });
/** Each message of a batch is parsed by itself, so that a bad one costs no other. */
const batchSchema = v.array(v.unknown());

/** If a handler throws, that is reported as a fault, and the link stays open. */
export interface LinkEvents {
  received(from: Peer, message: LinkMessage): void;
  /** An open link broke, so messages may be missing. The peer may well be alive. */
  broken(peer: Peer): void;
  unreachable(peer: Peer, reason: Error): void;
  skipped(from: Peer, skip: Skip): void;
  /** A hello has come from the address. `incompatibility` is set if this agent cannot work with its sender. */
  greeted(address: Address, incompatibility: Error | undefined): void;
}

export interface LinkOptions {
  listen: Address;
  /** This agent's address for its peers. If unset, the first peer to see it says what it is. */
  advertise: string | undefined;
  zone?: string;
  cleartext?: true;
  key: Buffer;
  onFault?: OnFault;
}

export class ControlLinks {
  readonly self: Peer & { host: string };
  private readonly streams = new Map<string, Stream>();
  /** Two agents that dial each other at once have two connections. */
  private readonly connections = new Map<string, Set<Connection>>();
  /** The messages for peers that are being dialled. */
  private readonly outboxes = new Map<string, LinkMessage[]>();
  private readonly stopping = new AbortController();
  private hostKnown: boolean;
  private events: LinkEvents | undefined;

  private constructor(
    private readonly node: Libp2p,
    private readonly options: LinkOptions,
  ) {
    this.self = {
      id: node.peerId.toString(),
      host: options.advertise ?? '127.0.0.1',
      port: options.listen.port,
      zone: options.zone,
      cleartext: options.cleartext,
    };
    this.hostKnown = options.advertise !== undefined;
  }

  static async create(options: LinkOptions): Promise<ControlLinks> {
    return new ControlLinks(await createNode(options.listen, options.key), options);
  }

  async listen(events: LinkEvents): Promise<void> {
    this.events = events;
    const accept = async (stream: Stream, connection: Connection) => {
      await this.adopt(stream, connection).catch((error) => {
        this.options.onFault?.(remoteAddressOf(connection), 'opened a link, and gave no proper hello', error);
      });
    };
    await this.node.handle(STREAM_NAME, accept, { maxInboundStreams: 1 });
    // libp2p says only in its error's text why it cannot listen, so the port is tried first.
    const trial = await listen(
      createServer((socket) => socket.destroy()),
      this.options.listen,
    );
    await once(trial.close(), 'close');
    await this.node.start();
  }

  send(to: Peer, messages: readonly LinkMessage[]): void {
    const stream = this.streams.get(to.id);
    const outbox = this.outboxes.get(to.id);
    if (stream) this.write(to, stream, batchesOf(messages));
    else if (outbox && outbox.length > MAX_OUTBOX_MESSAGES)
      queueMicrotask(() => this.giveUp(to, outbox, new Error('it is slow to answer')));
    else if (outbox) outbox.push(...messages);
    else if (!this.stopping.signal.aborted) void this.deliver(to, [...messages]);
  }

  /** The peer sees its link break. This agent is told nothing. */
  disconnect({ id }: Peer): void {
    const connections = this.connections.get(id) ?? [];
    this.connections.delete(id);
    this.streams.delete(id);
    this.outboxes.delete(id);
    for (const connection of connections) connection.abort(new Error('the link is not wanted any more'));
  }

  async dial(address: Address): Promise<Peer> {
    const open = async (connection: Connection, signal: AbortSignal) =>
      this.adopt(await connection.newStream(STREAM_NAME, { signal }), connection);
    return (await this.connect(address, open)) ?? this.self;
  }

  /** As `dial`, but leaves no link open. */
  async identify(address: Address): Promise<string> {
    const look = (connection: Connection) => connection.close().then(() => connection.remotePeer.toString());
    return (await this.connect(address, look)) ?? this.self.id;
  }

  /** Resolves with undefined if the address is this agent's own. */
  private async connect<T>(
    address: Address,
    use: (connection: Connection, signal: AbortSignal) => Promise<T>,
  ): Promise<T | undefined> {
    const signal = AbortSignal.timeout(DIAL_TIMEOUT_MS);
    let connected = false;
    const onProgress = ({ type }: { type: string }) => {
      connected ||= type.startsWith('upgrader:');
    };
    try {
      const connection = await this.node.dial(toMultiaddr(address), { signal, onProgress, force: true });
      return await use(connection, signal);
    } catch (cause) {
      if (cause instanceof IncompatibleProtocol) throw cause;
      if ((cause as Error).name === 'InvalidPeerIdError') return undefined;
      if (hasCode(cause, 'ECONNREFUSED')) throw new Refused('nothing listens there', { cause });
      if (!connected) throw new Error(signal.aborted ? 'it does not answer' : messageOf(cause), { cause });
      throw new HandshakeError('it took the connection but not the handshake: its cluster key may differ', { cause });
    }
  }

  async close(): Promise<void> {
    this.stopping.abort();
    await this.node.stop();
  }

  private async deliver(to: Peer, outbox: LinkMessage[]): Promise<void> {
    this.outboxes.set(to.id, outbox);
    const isAnother = () => new Refused('another agent has its address now');
    this.giveUp(to, outbox, await this.dial(to).then(isAnother, (error) => error));
  }

  private giveUp(to: Peer, outbox: LinkMessage[], reason: Error): void {
    // Whichever stream reaches the peer first, this one or the peer's own, empties the outbox.
    if (this.outboxes.get(to.id) !== outbox) return;
    this.outboxes.delete(to.id);
    if (!this.stopping.signal.aborted)
      this.guard(to, 'is unreachable, and that', () => this.events?.unreachable(to, reason));
  }

  /** Exchanges hellos on a new stream, and puts it to use. */
  private async adopt(stream: Stream, connection: Connection): Promise<Peer> {
    stream.maxWriteBufferLength = MAX_UNSENT_BYTES;
    const frames = lengthPrefixed.decode(stream, { maxDataLength: MAX_MESSAGE_BYTES });
    const remote = remoteAddressOf(connection);
    const seenAs = remote.host;
    const { host, port } = this.self;
    this.write(remote, stream, [encodeJson({ ...PROTOCOL, host: this.hostKnown ? host : undefined, port, seenAs })]);
    let hello: v.InferOutput<typeof helloSchema>;
    try {
      const first = await unlessAborted(frames.next(), AbortSignal.timeout(DIAL_TIMEOUT_MS));
      const opening = decodeJson(v.unknown(), first.done ? new Uint8Array() : first.value.subarray());
      const incompatibility = incompatibilityOf(opening);
      if (v.is(helloSchema, opening))
        this.events?.greeted({ host: opening.host ?? seenAs, port: opening.port }, incompatibility);
      if (incompatibility) throw incompatibility;
      hello = v.parse(helloSchema, opening);
    } catch (error) {
      // The link closes gracefully, so that a peer of another version gets this hello.
      await connection.close().catch((cause) => connection.abort(cause));
      throw error;
    }
    if (!this.hostKnown && !isLoopback(hello.seenAs)) {
      this.self.host = hello.seenAs;
      this.hostKnown = true;
    }

    const peer = { id: connection.remotePeer.toString(), host: hello.host ?? seenAs, port: hello.port };
    if (!this.streams.has(peer.id)) {
      this.streams.set(peer.id, stream);
      this.write(peer, stream, batchesOf(this.outboxes.get(peer.id) ?? []));
      this.outboxes.delete(peer.id);
    }
    const connections = this.connections.get(peer.id) ?? new Set();
    this.connections.set(peer.id, connections.add(connection));
    void this.receive(peer, frames).then((reason) => {
      connection.abort(reason);
      if (this.connections.get(peer.id) !== connections) return;
      if (connections.delete(connection) && connections.size === 0) this.connections.delete(peer.id);
      if (this.streams.get(peer.id) === stream) this.streams.delete(peer.id);
      if (!this.stopping.signal.aborted) this.guard(peer, 'lost its link, and that', () => this.events?.broken(peer));
    });
    return peer;
  }

  /** Resolves with what ended the stream. */
  private async receive(peer: Peer, frames: AsyncIterable<{ subarray(): Uint8Array }>): Promise<Error> {
    try {
      for await (const frame of frames) this.take(peer, frame.subarray());
      return new Error('the stream ended');
    } catch (error) {
      // Any other error is the connection's end, which is how idle links are closed.
      if (BAD_LENGTHS.includes((error as Error).name)) this.options.onFault?.(peer, 'sent a malformed frame', error);
      return error as Error;
    }
  }

  private take(peer: Peer, frame: Uint8Array): void {
    let batch: unknown[] = [];
    this.guard(peer, 'sent a frame that', () => {
      batch = decodeJson(batchSchema, frame);
    });
    for (const input of batch) {
      const message = linkMessages.parse(input, (skip) => this.events?.skipped(peer, skip));
      if (!message) continue;
      const [sender, inner] = message.type === 'envelope' ? [message.from, message.body?.message] : [peer];
      this.guard(sender, `sent a ${typeOf(inner) ?? message.type} that`, () => this.events?.received(peer, message));
    }
  }

  private guard(peer: Address, subject: string, handle: () => void): void {
    try {
      handle();
    } catch (error) {
      this.options.onFault?.(peer, `${subject} could not be handled`, error);
    }
  }

  private write(peer: Address, stream: Stream, frames: readonly Buffer[]): void {
    // The end of a stream that has closed is about to be reported.
    if (stream.status !== 'open') return;
    try {
      for (const frame of frames)
        stream.send(lengthPrefixed.encode.single(frame, { maxDataLength: MAX_MESSAGE_BYTES }).subarray());
    } catch (error) {
      this.options.onFault?.(peer, 'could not be written to', error);
      stream.abort(error as Error);
    }
  }
}

export class HandshakeError extends Error {}

/** Messages share a frame, as far as they fit. */
function batchesOf(messages: readonly LinkMessage[]): Buffer[] {
  if (messages.length === 0) return [];
  const all = encodeJson(messages);
  if (all.length <= MAX_MESSAGE_BYTES || messages.length === 1) return [all];
  const half = Math.ceil(messages.length / 2);
  return [messages.slice(0, half), messages.slice(half)].flatMap(batchesOf);
}

function remoteAddressOf({ remoteAddr }: Connection): Address {
  const [host, port] = remoteAddr.getComponents();
  return { host: host?.value?.replace(/^::ffff:(?=\d+\.)/, '') ?? '', port: Number(port?.value) };
}
