/** Lifetimes: whatever a scope starts or writes is gone when the scope ends, however it ends. */
import { execFile } from 'node:child_process';
import { setMaxListeners } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

export class Scope {
  readonly #ending = new AbortController();
  readonly #cleanUps: (() => unknown)[] = [];
  /** Aborts when the scope is interrupted or closed. Every wait in the scope ends with it. */
  readonly signal: AbortSignal;

  constructor(interruption?: AbortSignal) {
    this.signal = AbortSignal.any(interruption ? [interruption, this.#ending.signal] : [this.#ending.signal]);
    setMaxListeners(0, this.signal); // Each child process listens.
  }

  /** Clean-ups run last first, so processes end before their directories go. */
  defer(cleanUp: () => unknown): void {
    this.#cleanUps.push(cleanUp);
  }

  async directory(): Promise<string> {
    const path = await mkdtemp(join(tmpdir(), 'dcache-p2p-'));
    this.defer(async () => {
      // Only root can remove a cache's read-only trees as they are.
      if (process.getuid?.() !== 0) await promisify(execFile)('chmod', ['-R', 'u+w', path]).catch(() => {});
      await rm(path, { recursive: true, force: true });
    });
    return path;
  }

  /** Runs `body` in an inner scope, which is interrupted with this one or after `deadlineMs`. */
  nested<T>(body: (scope: Scope) => Promise<T>, deadlineMs?: number): Promise<T> {
    const inner = new Scope(this.signal);
    if (deadlineMs !== undefined) {
      const timer = setTimeout(() => inner.#ending.abort(new Error(`gave up after ${deadlineMs} ms`)), deadlineMs);
      inner.defer(() => clearTimeout(timer));
    }
    return body(inner).finally(() => inner.close());
  }

  /** Runs every clean-up, even when one of them fails. */
  async close(): Promise<void> {
    this.#ending.abort(new Error('the scope was closed'));
    const failures: unknown[] = [];
    for (let cleanUp = this.#cleanUps.pop(); cleanUp; cleanUp = this.#cleanUps.pop()) {
      try {
        await cleanUp();
      } catch (error) {
        failures.push(error);
      }
    }
    if (failures.length > 0) throw new AggregateError(failures, `could not clean up: ${failures.join('; ')}`);
  }
}

/** Runs a whole program in a scope that signals interrupt. `body` returns the exit status. */
export async function runProgram(body: (scope: Scope) => Promise<number>): Promise<void> {
  const interruption = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(name, () => {
      process.exitCode = 128 + constants.signals[name];
      interruption.abort(new Error(`interrupted by ${name}`));
    });
  }
  // A closed pipe, as with `| head`, would otherwise end the program before its clean-up.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', (error) => interruption.abort(error));

  let status = 1;
  try {
    status = await new Scope(interruption.signal).nested(body);
  } catch (error) {
    const cause: unknown = interruption.signal.reason ?? error;
    console.error(cause instanceof Error ? cause.message : cause);
  }
  process.exitCode ??= status;
}
