/** A map that survives its process: each change is one line appended to a file, which is rewritten when mostly stale. */

import { close, closeSync, constants, openSync, readFileSync, renameSync, rmSync, writeSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import * as v from 'valibot';
import { inSlices } from '../../async/time-slices.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { syncFile } from '../io/file-io.ts';

/** Below this, rewriting would cost more than the stale lines do. */
const MIN_LINES_TO_COMPACT = 1000;
const NEWLINE = 0x0a;
const SPACE = 0x20;
/** Matches a line whose key needed no escapes, as nearly all do. */
const PLAIN_KEY = /^\["([^"\\]*)"/;

interface JournalOptions {
  /** Called whenever there is something new to sync. */
  onWrite?(): void;
  /** The file ends in up to this many spaces, which later lines overwrite, so that they can be written on a full disk. */
  readonly paddingBytes?: number;
}

interface JournalFile {
  readonly fd: number;
  lineCount: number;
  /** Where the last line ends. */
  endBytes: number;
  sizeBytes: number;
}

export class Journal<Value extends object> {
  private readonly records = new Map<string, Value>();
  private file: JournalFile;
  /** The file that will replace this one. Until it does, each change goes to both. */
  private successor: JournalFile | undefined;
  private compacting: Promise<void> | undefined;

  constructor(
    private readonly path: string,
    schema: v.GenericSchema<Value>,
    private readonly options: JournalOptions = {},
  ) {
    const fd = openSync(path, constants.O_WRONLY | constants.O_CREAT, 0o600);
    const bytes = readFileSync(path);
    let endBytes = bytes.length;
    while (endBytes > 0 && bytes[endBytes - 1] === SPACE) endBytes--;
    this.file = { fd, lineCount: 0, endBytes, sizeBytes: bytes.length };
    this.pad(this.file);
    const lineSchema = v.tuple([v.string(), v.nullable(schema)]);
    const latest = new Map<string, Value | null>();
    // Reading from the end avoids parsing the lines that later ones have replaced.
    for (const line of linesBackwards(bytes.subarray(0, endBytes))) {
      this.file.lineCount++;
      const plainKey = PLAIN_KEY.exec(line)?.[1];
      if (plainKey !== undefined && latest.has(plainKey)) continue;
      const parsed: unknown = ignoreErrors(() => JSON.parse(line));
      // The parser's own objects are kept, since valibot's copies take twice the memory.
      if (v.is(lineSchema, parsed) && !latest.has(parsed[0])) latest.set(parsed[0], parsed[1]);
    }
    for (const [key, value] of [...latest].reverse()) if (value) this.records.set(key, value);
  }

  get all(): ReadonlyMap<string, Value> {
    return this.records;
  }

  get(key: string): Value | undefined {
    return this.records.get(key);
  }

  /** Changes nothing if the line cannot be written. */
  set(key: string, value: Value): void {
    this.append(key, value);
    this.records.set(key, value);
  }

  /** Changes a record in place, and likewise only once the line is written. */
  update(key: string, changes: Partial<Value>): void {
    const record = this.records.get(key);
    if (!record) return;
    this.append(key, { ...record, ...changes });
    Object.assign(record, changes);
  }

  /** Changes a record in place even on a full disk, and returns whether the line was written. */
  amend(key: string, changes: Partial<Value>): boolean {
    try {
      this.update(key, changes);
      return true;
    } catch {
      Object.assign(this.records.get(key) ?? {}, changes);
      return false;
    }
  }

  /** Works on a full disk too, since deleting makes room. If the line is lost, the next run finds the record stale. */
  delete(key: string): void {
    if (!this.records.has(key)) return;
    ignoreErrors(() => this.append(key, null));
    this.records.delete(key);
  }

  close(): void {
    this.abandonSuccessor();
    closeSync(this.file.fd);
    // A late write must fail, and not land in whichever file gets that descriptor next.
    this.file = { ...this.file, fd: -1 };
  }

  private append(key: string, value: Value | null): void {
    const line = lineOf(key, value);
    writeLine(this.file, line);
    this.pad(this.file);
    this.options.onWrite?.();
    this.copyToSuccessor(line);
    if (this.file.lineCount <= MIN_LINES_TO_COMPACT + 2 * this.records.size) return;
    // A rewrite that fails, as on a full disk, loses nothing. It is tried again when as much has gone stale again.
    this.file.lineCount = this.records.size;
    this.compacting ??= this.compact()
      .catch(() => this.abandonSuccessor())
      .finally(() => {
        this.compacting = undefined;
      });
  }

  /** Renews the padding once half of it is used, as far as the disk allows. */
  private pad(file: JournalFile): void {
    const { paddingBytes = 0 } = this.options;
    const missingBytes = file.endBytes + paddingBytes - file.sizeBytes;
    if (missingBytes <= paddingBytes / 2) return;
    const spaces = Buffer.alloc(missingBytes, SPACE);
    file.sizeBytes += ignoreErrors(() => writeSync(file.fd, spaces, 0, missingBytes, file.sizeBytes)) ?? 0;
  }

  /** Rewrites the file in the background, since 100,000 records take a second. */
  private async compact(): Promise<void> {
    await setImmediate(); // The change that set this off is yet to reach `records`.
    if (this.file.fd < 0) return;
    const successor = { fd: openSync(this.successorPath, 'w', 0o600), lineCount: 0, endBytes: 0, sizeBytes: 0 };
    this.successor = successor;
    await inSlices(this.records, ([key, value]) => this.copyToSuccessor(lineOf(key, value)));
    if (this.successor === successor) this.pad(successor);
    await syncFile(this.successorPath);
    if (this.successor !== successor) return;
    renameSync(this.successorPath, this.path);
    // The last close of a large file that has no name is slow.
    close(this.file.fd, () => {});
    this.file = successor;
    this.successor = undefined;
    this.options.onWrite?.();
  }

  private copyToSuccessor(line: string): void {
    if (!this.successor) return;
    try {
      writeLine(this.successor, line);
    } catch {
      this.abandonSuccessor();
    }
  }

  private abandonSuccessor(): void {
    if (!this.successor) return;
    close(this.successor.fd, () => {});
    this.successor = undefined;
    ignoreErrors(() => rmSync(this.successorPath)); // The next rewrite replaces it.
  }

  private get successorPath(): string {
    return `${this.path}.new`;
  }
}

function writeLine(file: JournalFile, line: string): void {
  const bytes = Buffer.from(line);
  for (let done = 0; done < bytes.length; ) {
    const written = writeSync(file.fd, bytes, done, bytes.length - done, file.endBytes);
    done += written;
    file.endBytes += written;
    file.sizeBytes = Math.max(file.sizeBytes, file.endBytes);
  }
  file.lineCount++;
}

function* linesBackwards(bytes: Buffer): Iterable<string> {
  for (let end = bytes.length; end > 0; ) {
    const start = bytes.lastIndexOf(NEWLINE, end - 1);
    yield bytes.toString('utf8', start + 1, end);
    end = start;
  }
}

/** A crash or a full disk can tear a line. Each begins with its newline, so the next is whole again. */
function lineOf(key: string, value: unknown): string {
  return `\n${JSON.stringify([key, value])}`;
}
