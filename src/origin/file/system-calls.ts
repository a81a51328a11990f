/** File system calls in an asynchronous and a blocking form, so that `Disk` is written once. */

import fs, { type BigIntStats, type Dirent } from 'node:fs';
import { promisify } from 'node:util';

type Awaitable<T> = T | Promise<T>;

const DIRECTORY_OPTIONS = { bufferSize: 1024 };
const EXACT = { bigint: true } as const;

export interface SystemCalls {
  open(path: string, flags: number): Awaitable<number>;
  close(fd: number): Awaitable<void>;
  stat(path: string): Awaitable<BigIntStats>;
  fstat(fd: number): Awaitable<BigIntStats>;
  read(fd: number, into: Uint8Array, position: number): Awaitable<number>;
  readlink(path: string): Awaitable<string>;
  opendir(path: string): Awaitable<{ read(): Awaitable<Dirent | null>; close(): Awaitable<void> }>;
}

// Bare descriptors cost half as much as FileHandles.
const fstat = promisify(fs.fstat);
const read = promisify(fs.read);

/** The main thread uses these. Each runs on one of Node's file threads. */
export const POOLED_CALLS: SystemCalls = {
  open: promisify(fs.open),
  close: promisify(fs.close),
  stat: (path) => fs.promises.stat(path, EXACT),
  fstat: (fd) => fstat(fd, EXACT),
  read: async (fd, into, position) => (await read(fd, into, 0, into.length, position)).bytesRead,
  readlink: fs.promises.readlink,
  opendir: (path) => fs.promises.opendir(path, DIRECTORY_OPTIONS),
};

/** A worker thread uses these, since a blocking call is far cheaper. */
export const BLOCKING_CALLS: SystemCalls = {
  open: fs.openSync,
  close: fs.closeSync,
  stat: (path) => fs.statSync(path, EXACT),
  fstat: (fd) => fs.fstatSync(fd, EXACT),
  read: (fd, into, position) => fs.readSync(fd, into, 0, into.length, position),
  readlink: fs.readlinkSync,
  opendir(path) {
    const directory = fs.opendirSync(path, DIRECTORY_OPTIONS);
    return { read: () => directory.readSync(), close: () => directory.closeSync() };
  },
};
