/** A map that survives its process: each change is one line appended to a file, which is rewritten when mostly stale. */
import { close, closeSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import * as v from 'valibot';
import { inSlices } from '../model/in-turns.ts';
import { syncFile } from './stored-file.ts';

/** Below this, rewriting would cost more than the stale lines do. */
const MIN_LINES_TO_COMPACT = 1000;
const NEWLINE = 0x0a;
/** Matches a line whose key needed no escapes, as nearly all do. */
const PLAIN_KEY = /^\["([^"\\]*)"/;

export class Journal<Value extends object> {
  private readonly records = new Map<string, Value>();
  private fd: number;
  private lineCount = 0;
  /** The file that will replace this one. Until it does, each change goes to both. */
  private successor: { readonly fd: number; lineCount: number } | undefined;
  private compacting: Promise<void> | undefined;

  constructor(
    private readonly path: string,
    schema: v.GenericSchema<Value>,
    /** Called whenever there is something new for `sync`. */
    private readonly onWrite?: () => void,
  ) {
    this.fd = openSync(path, 'a', 0o600);
    const lineSchema = v.tuple([v.string(), v.nullable(schema)]);
    const latest = new Map<string, Value | null>();
    // From the end, which spares parsing the lines that later ones have overruled.
    for (const line of linesBackwards(readFileSync(path))) {
      this.lineCount++;
      const plainKey = PLAIN_KEY.exec(line)?.[1];
      if (plainKey !== undefined && latest.has(plainKey)) continue;
      const parsed = parseUnlessTorn(line);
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

  /** Works on a full disk too, since deleting is how room is made. A record that comes back is found stale again. */
  delete(key: string): void {
    if (!this.records.has(key)) return;
    try {
      this.append(key, null);
    } catch {}
    this.records.delete(key);
  }

  async sync(): Promise<void> {
    // By its path, since a rewrite may replace the descriptor meanwhile.
    await syncFile(this.path);
  }

  close(): void {
    this.abandonSuccessor();
    closeSync(this.fd);
    // A late write must fail, and not land in whichever file gets that descriptor next.
    this.fd = -1;
  }

  private append(key: string, value: Value | null): void {
    const line = lineOf(key, value);
    writeFileSync(this.fd, line);
    this.onWrite?.();
    this.copyToSuccessor(line);
    if (++this.lineCount <= MIN_LINES_TO_COMPACT + 2 * this.records.size) return;
    // A rewrite that fails, as on a full disk, loses nothing. It is tried again when as much has gone stale again.
    this.lineCount = this.records.size;
    this.compacting ??= this.compact()
      .catch(() => this.abandonSuccessor())
      .finally(() => {
        this.compacting = undefined;
      });
  }

  /** In the background, since 100,000 records take a second. */
  private async compact(): Promise<void> {
    await setImmediate(); // The change that set this off is yet to reach `records`.
    if (this.fd < 0) return;
    const successor = { fd: openSync(this.successorPath, 'w', 0o600), lineCount: 0 };
    this.successor = successor;
    await inSlices(this.records, ([key, value]) => this.copyToSuccessor(lineOf(key, value)));
    await syncFile(this.successorPath);
    if (this.successor !== successor) return;
    renameSync(this.successorPath, this.path);
    // The last close of a large file that has no name is slow.
    close(this.fd, () => {});
    ({ fd: this.fd, lineCount: this.lineCount } = successor);
    this.successor = undefined;
    this.onWrite?.();
  }

  private copyToSuccessor(line: string): void {
    if (!this.successor) return;
    try {
      writeFileSync(this.successor.fd, line);
      this.successor.lineCount++;
    } catch {
      this.abandonSuccessor();
    }
  }

  private abandonSuccessor(): void {
    if (!this.successor) return;
    close(this.successor.fd, () => {});
    this.successor = undefined;
    try {
      rmSync(this.successorPath);
    } catch {} // The next rewrite replaces it.
  }

  private get successorPath(): string {
    return `${this.path}.new`;
  }
}

function* linesBackwards(bytes: Buffer): Iterable<string> {
  for (let end = bytes.length; end > 0; ) {
    const start = bytes.lastIndexOf(NEWLINE, end - 1);
    yield bytes.toString('utf8', start + 1, end);
    end = start;
  }
}

/** A crash or a full disk can tear a line. Each begins with its newline, so the next is whole again. */
function parseUnlessTorn(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

function lineOf(key: string, value: unknown): string {
  return `\n${JSON.stringify([key, value])}`;
}
