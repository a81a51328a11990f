/**
 * The block port, on which any thread can accept connections. Node 20 can neither move a socket to another thread nor bind a
 * port twice, but threads can listen on one descriptor. That must be a standard stream's, since closing a server would
 * close any other for all of them. So an agent that has threads gives up its standard input for the port.
 */
import { lookup } from 'node:dns/promises';
import { closeSync, fstatSync, openSync } from 'node:fs';
import { createServer, type Server } from 'node:net';
import { devNull } from 'node:os';
import { untilShared } from '../../async/shared-memory.ts';
import { unlessAborted } from '../../async/waiting.ts';
import type { Address } from '../../cluster/address.ts';
import { listen } from '../listen.ts';
import type { BlockServer } from './block-server.ts';

const STANDARD_INPUT = 0;

/** The main thread's end. It accepts connections while no other thread does. */
export class BlockPort {
  isShared = false;
  private listener: Server | undefined;

  constructor(private readonly server: BlockServer) {}

  async open({ host, port }: Address, wantsSharing: boolean): Promise<void> {
    // A new socket gets the lowest free descriptor, so nothing else may be opened meanwhile.
    const address = wantsSharing ? (await lookup(host)).address : host;
    if (wantsSharing) closeSync(STANDARD_INPUT);
    this.listener = (await listen(listenerFor(this.server), { host: address, port })).on('error', this.server.failed);
    this.isShared = wantsSharing && isSocket(STANDARD_INPUT);
  }

  /** Leaves the port, and the children that are connected, to the other threads. */
  pause(): void {
    this.listener?.close();
    this.listener = undefined;
    void this.server.redirect();
  }

  resume(): void {
    if (this.isShared) this.listener ??= listenOnShared(this.server);
  }

  /** No other thread may be accepting. */
  close(): void {
    this.listener?.close();
    this.server.close();
    if (!this.isShared) return;
    this.isShared = false;
    closeSync(STANDARD_INPUT);
    openSync(devNull, 'r');
  }
}

/** What the threads that accept in turns share. */
export interface Turns {
  readonly threadCount: number;
  /** How many connections they have accepted. */
  readonly accepted: Int32Array;
}

/**
 * Accepts on a worker thread until the signal aborts, and then sends its children elsewhere. Each thread takes one connection
 * in each round, since the kernel would give a burst of them to whichever thread is awake.
 */
export async function acceptInTurns({ threadCount, accepted }: Turns, server: BlockServer, signal: AbortSignal) {
  try {
    for (let round = 1; ; round++) {
      const listener = listenOnShared(server);
      const connected = new Promise((resolve) => listener.once('connection', resolve));
      await unlessAborted(connected, signal).finally(() => listener.close());
      if (Atomics.add(accepted, 0, 1) + 1 >= round * threadCount) Atomics.notify(accepted, 0);
      await untilShared(accepted, 0, (count) => count >= round * threadCount, signal);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  await server.redirect();
}

function isSocket(fd: number): boolean {
  try {
    return fstatSync(fd).isSocket();
  } catch {
    return false;
  }
}

function listenerFor(server: BlockServer): Server {
  return createServer({ noDelay: true, pauseOnConnect: true }, server.accept);
}

function listenOnShared(server: BlockServer): Server {
  return listenerFor(server).on('error', server.failed).listen({ fd: STANDARD_INPUT });
}
