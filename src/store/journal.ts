/** A map that survives its process: each change is one line appended to a file, which is rewritten when mostly stale. */
import { close, closeSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import * as v from 'valibot';
import { inSlices } from '../model/in-turns.ts';
import { syncFile } from './stored-file.ts';

/** Below this, rewriting would cost more than the stale lines do. */
const MIN_LINES_TO_COMPACT = 1000;
const KEY_OF_LINE = /^\["(?:[^"\\]|\\.)*"/;

export class Journal<Value extends object> {
  private readonly records = new Map<string, Value>();
  private fd: number;
  private lineCount: number;
  /** The file that will replace this one. Until it does, each change goes to both. */
  private successor: { readonly fd: number; lineCount: number } | undefined;
  private compacting: Promise<void> | undefined;
  private isDirty = false;

  constructor(
    private readonly path: string,
    schema: v.GenericSchema<unknown, Value>,
  ) {
    this.fd = openSync(path, 'a', 0o600);
    const lines = readFileSync(path, 'utf8').split('\n');
    this.lineCount = lines.length;
    for (const [key, value] of lastWords(lines, schema)) if (value) this.records.set(key, value);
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

  /** Costs nothing if nothing has changed. */
  async sync(): Promise<void> {
    if (!this.isDirty) return;
    this.isDirty = false;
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
    this.isDirty = true;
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
    this.isDirty = true;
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

/** Each key's last whole line, oldest first. Reading from the end spares parsing those that it has overruled. */
function lastWords<Value>(lines: string[], schema: v.GenericSchema<unknown, Value>): [string, Value | null][] {
  const lineSchema = v.pipe(v.string(), v.parseJson(), v.tuple([v.string(), v.nullable(schema)]));
  const found = new Map<string | undefined, [string, Value | null]>();
  for (const line of lines.toReversed()) {
    const key = KEY_OF_LINE.exec(line)?.[0];
    if (found.has(key)) continue;
    // A crash or a full disk can tear a line. Each begins with its newline, so the next is whole again.
    const parsed = v.safeParse(lineSchema, line);
    if (parsed.success) found.set(key, parsed.output);
  }
  return [...found.values()].reverse();
}

function lineOf(key: string, value: unknown): string {
  return `\n${JSON.stringify([key, value])}`;
}
