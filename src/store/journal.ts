/** A map that survives its process: each change is one line appended to a file, which is rewritten when mostly stale. */
import { closeSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import * as v from 'valibot';
import { syncFile } from './stored-file.ts';

/** Below this, rewriting would cost more than the stale lines do. */
const MIN_LINES_TO_COMPACT = 1000;

export class Journal<Value extends object> {
  private readonly records = new Map<string, Value>();
  private fd: number;
  private lineCount = 0;
  private isDirty = false;

  constructor(
    private readonly path: string,
    schema: v.GenericSchema<unknown, Value>,
  ) {
    this.fd = openSync(path, 'a', 0o600);
    const lineSchema = v.pipe(v.string(), v.parseJson(), v.tuple([v.string(), v.nullable(schema)]));
    for (const line of readFileSync(path, 'utf8').split('\n')) {
      this.lineCount++;
      // A crash or a full disk can tear a line. Each begins with its newline, so the next is whole again.
      const parsed = v.safeParse(lineSchema, line);
      if (parsed.success) this.apply(...parsed.output);
    }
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
    this.apply(key, value);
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
    this.apply(key, null);
  }

  /** Costs nothing if nothing has changed. */
  async sync(): Promise<void> {
    if (!this.isDirty) return;
    this.isDirty = false;
    // By its path, since a rewrite may replace the descriptor meanwhile.
    await syncFile(this.path);
  }

  close(): void {
    closeSync(this.fd);
    // A late write must fail, and not land in whichever file gets that descriptor next.
    this.fd = -1;
  }

  private apply(key: string, value: Value | null): void {
    if (value === null) this.records.delete(key);
    else this.records.set(key, value);
  }

  private append(key: string, value: Value | null): void {
    if (this.lineCount > MIN_LINES_TO_COMPACT + 2 * this.records.size) this.compact();
    writeFileSync(this.fd, lineOf(key, value));
    this.lineCount++;
    this.isDirty = true;
  }

  private compact(): void {
    const fresh = `${this.path}.new`;
    const fd = openSync(fresh, 'w', 0o600);
    try {
      writeFileSync(fd, Array.from(this.records, ([key, value]) => lineOf(key, value)).join(''));
      fsyncSync(fd);
      renameSync(fresh, this.path);
    } catch (error) {
      closeSync(fd);
      throw error;
    }
    closeSync(this.fd);
    this.fd = fd;
    this.lineCount = this.records.size;
  }
}

function lineOf(key: string, value: unknown): string {
  return `\n${JSON.stringify([key, value])}`;
}
