/** Connecting to and listening on Unix sockets, at paths of any length. */
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { connect, type Server, type Socket } from 'node:net';
import { basename, dirname } from 'node:path';
import { hasCode } from '../api/errors.ts';

/** The kernel's limit. Node silently truncates a longer path. */
const MAX_PATH_BYTES = 107;
/** A whole node's tasks may connect in one instant. */
const BACKLOG = 4096;

/** Resolves with undefined if nobody is listening, or the listener dies just then. */
export async function connectUnix(path: string): Promise<Socket | undefined> {
  let alias: Alias | undefined;
  try {
    alias = aliasOf(path);
    const socket = connect(alias.path);
    await once(socket, 'connect');
    return socket;
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'ENOTDIR')) return undefined;
    throw error;
  } finally {
    alias?.release();
  }
}

export async function isListening(path: string): Promise<boolean> {
  const socket = await connectUnix(path);
  socket?.destroy();
  return socket !== undefined;
}

export async function listenUnix(server: Server, path: string): Promise<void> {
  const alias = aliasOf(path);
  // Closing a server removes its socket by the name that it was given, so the alias lasts as long as it does.
  server.once('close', alias.release);
  await once(server.listen({ path: alias.path, backlog: BACKLOG }), 'listening');
}

interface Alias {
  path: string;
  release(): void;
}

function aliasOf(path: string): Alias {
  if (Buffer.byteLength(path) <= MAX_PATH_BYTES) return { path, release() {} };
  const directory = openSync(dirname(path), 'r');
  return { path: `/proc/self/fd/${directory}/${basename(path)}`, release: () => closeSync(directory) };
}
