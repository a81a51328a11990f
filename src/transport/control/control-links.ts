/** Ordered posts between agents, each pair on one long-lived libp2p stream that opens on first use. */
import type { Connection, Stream } from '@libp2p/interface';
import * as lengthPrefixed from 'it-length-prefixed';
import type { Libp2p } from 'libp2p';
import * as v from 'valibot';
import { hasCode, messageOf } from '../../api/errors.ts';
import { unlessAborted } from '../../async/waiting.ts';
import { type Address, cannotListen, isLoopback, type Peer, Refused } from '../../cluster/address.ts';
import {
  batchSchema,
  emptiedLetterSchema,
  type Hello,
  helloSchema,
  type Post,
  postSchema,
} from '../../cluster/link-messages.ts';
import { decodeJson, encodeJson, PROTOCOL_VERSION } from '../../cluster/messages.ts';
import type { OnFault } from '../fault-log.ts';
import { createNode, DIAL_TIMEOUT_MS, spareWindowUpdates, toMultiaddr } from './libp2p-node.ts';

const PROTOCOL = '/dcache-p2p/control';
/** The largest post is the member list, at 130 to 200 bytes a member. */
const MAX_POST_BYTES = 4 * 1024 * 1024;
/** A peer that has this much waiting for it is not reading. */
const MAX_UNSENT_BYTES = 4 * MAX_POST_BYTES;
/** Posts that may wait for one dial. A peer that needs more is treated as unreachable. */
const MAX_OUTBOX_POSTS = 10_000;
/** The names of the errors for a frame whose length is out of bounds. Nothing after it can be read. */
const BAD_LENGTHS = ['InvalidDataLengthError', 'InvalidDataLengthLengthError', 'InvalidMessageLengthError'];

/** What these throw is reported as a fault, and costs no link. */
export interface LinkEvents {
  received(from: Peer, post: Post): void;
  /** An open link broke, so posts may be missing. The peer may well be alive. */
  broken(peer: Peer): void;
  unreachable(peer: Peer, reason: Error): void;
}

export interface LinkOptions {
  listen: Address;
  /** This agent's address for its peers. If unset, the first peer to see it says what it is. */
  advertise: string | undefined;
  zone?: string;
  key: Buffer;
  onFault?: OnFault;
}

export class Links {
  readonly self: Peer & { host: string };
  private readonly streams = new Map<string, Stream>();
  /** By peer. Two agents that dial each other at once have two. */
  private readonly connections = new Map<string, Set<Connection>>();
  /** Posts for peers that are being dialled. */
  private readonly outboxes = new Map<string, Post[]>();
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
    };
    this.hostKnown = options.advertise !== undefined;
  }

  static async create(options: LinkOptions): Promise<Links> {
    return new Links(await createNode(options.listen, options.key), options);
  }

  async listen(events: LinkEvents): Promise<void> {
    this.events = events;
    const accept = async (stream: Stream, connection: Connection) => {
      await this.adopt(stream, connection).catch((error) => {
        this.options.onFault?.(remoteAddressOf(connection), 'opened a link, and gave no proper hello', error);
      });
    };
    await this.node.handle(PROTOCOL, accept, { maxInboundStreams: 1 });
    try {
      await this.node.start();
    } catch (error) {
      throw cannotListen(this.options.listen, error);
    }
  }

  send(to: Peer, posts: readonly Post[]): void {
    const stream = this.streams.get(to.id);
    const outbox = this.outboxes.get(to.id);
    if (stream) this.write(to, stream, batchesOf(posts));
    else if (outbox && outbox.length > MAX_OUTBOX_POSTS)
      queueMicrotask(() => this.giveUp(to, outbox, new Error('it is slow to answer')));
    else if (outbox) outbox.push(...posts);
    else if (!this.stopping.signal.aborted) void this.deliver(to, [...posts]);
  }

  /** The peer sees its link break. This agent is told nothing. */
  disconnect({ id }: Peer): void {
    const connections = this.connections.get(id) ?? [];
    this.connections.delete(id);
    this.streams.delete(id);
    this.outboxes.delete(id);
    for (const connection of connections) connection.abort(new Error('the link is not wanted any more'));
  }

  /** Finds out who is at an address, which may be this agent. The error says what is likely to be wrong. */
  async dial(address: Address): Promise<Peer> {
    const open = async (connection: Connection, signal: AbortSignal) =>
      this.adopt(await connection.newStream(PROTOCOL, { signal }), connection);
    return (await this.connect(address, open)) ?? this.self;
  }

  /** As `dial`, but leaves no link open. */
  async identify(address: Address): Promise<string> {
    const look = (connection: Connection) => connection.close().then(() => connection.remotePeer.toString());
    return (await this.connect(address, look)) ?? this.self.id;
  }

  /** Undefined if the address is this agent's own. */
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
      if (cause instanceof VersionError) throw cause;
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

  private async deliver(to: Peer, outbox: Post[]): Promise<void> {
    this.outboxes.set(to.id, outbox);
    const isAnother = () => new Refused('another agent has its address now');
    this.giveUp(to, outbox, await this.dial(to).then(isAnother, (error) => error));
  }

  private giveUp(to: Peer, outbox: Post[], reason: Error): void {
    // Whichever stream reaches the peer first, this one or the peer's own, empties the outbox.
    if (this.outboxes.get(to.id) !== outbox) return;
    this.outboxes.delete(to.id);
    if (!this.stopping.signal.aborted)
      this.guard(to, 'is unreachable, and that', () => this.events?.unreachable(to, reason));
  }

  /** Exchanges hellos on a new stream, and puts it to use. */
  private async adopt(stream: Stream, connection: Connection): Promise<Peer> {
    stream.maxWriteBufferLength = MAX_UNSENT_BYTES;
    const frames = lengthPrefixed.decode(stream, { maxDataLength: MAX_POST_BYTES });
    const remote = remoteAddressOf(connection);
    const seenAs = remote.host;
    const { host, port } = this.self;
    this.write(remote, stream, [
      encodeJson({ version: PROTOCOL_VERSION, host: this.hostKnown ? host : undefined, port, seenAs }),
    ]);
    let hello: Hello;
    try {
      const first = await unlessAborted(frames.next(), AbortSignal.timeout(DIAL_TIMEOUT_MS));
      hello = parseHello(first.done ? new Uint8Array() : first.value.subarray());
    } catch (error) {
      // Gracefully, so that a peer of another version gets this hello.
      await connection.close().catch((cause) => connection.abort(cause));
      throw error;
    }
    spareWindowUpdates(stream);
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
      const post = this.parse(peer, input);
      if (!post) continue;
      const [sender, type] = post.type === 'letter' ? [post.from, post.body?.message?.type] : [peer];
      this.guard(sender, `sent a ${type ?? post.type} that`, () => this.events?.received(peer, post));
    }
  }

  private parse(peer: Peer, input: unknown): Post | undefined {
    const post = v.safeParse(postSchema, input, { abortEarly: true });
    if (post.success) return post.output;
    const emptied = v.safeParse(emptiedLetterSchema, input);
    const letter = emptied.success ? emptied.output : undefined;
    const [issue] = post.issues;
    this.options.onFault?.(
      letter?.from ?? peer,
      'sent a message that does not parse',
      `${v.getDotPath(issue) ?? 'type'}: ${issue.message}`,
    );
    return letter;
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
        stream.send(lengthPrefixed.encode.single(frame, { maxDataLength: MAX_POST_BYTES }).subarray());
    } catch (error) {
      this.options.onFault?.(peer, 'could not be written to', error);
      stream.abort(error as Error);
    }
  }
}

export class HandshakeError extends Error {}
class VersionError extends Error {}

function parseHello(bytes: Uint8Array): Hello {
  const { version } = decodeJson(v.pick(helloSchema, ['version']), bytes);
  if (version === PROTOCOL_VERSION) return decodeJson(helloSchema, bytes);
  throw new VersionError(`it speaks protocol version ${version}, and this agent ${PROTOCOL_VERSION}`);
}

/** Posts share a frame, as far as they fit. */
function batchesOf(posts: readonly Post[]): Buffer[] {
  if (posts.length === 0) return [];
  const all = encodeJson(posts);
  if (all.length <= MAX_POST_BYTES || posts.length === 1) return [all];
  const half = Math.ceil(posts.length / 2);
  return [posts.slice(0, half), posts.slice(half)].flatMap(batchesOf);
}

function remoteAddressOf({ remoteAddr }: Connection): Address {
  const [host, port] = remoteAddr.getComponents();
  return { host: host?.value?.replace(/^::ffff:(?=\d+\.)/, '') ?? '', port: Number(port?.value) };
}
