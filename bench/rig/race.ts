/** The stopwatch: every contestant's commands are started and timed here, in the same way. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Host } from './host.ts';
import { Child } from './process.ts';
import type { Scope } from './scope.ts';

/** A shell that says it is ready, and becomes the command when it reads a line. */
const GATE = ['sh', '-c', 'echo && read -r _ && exec "$@"', 'gate'];

export interface Finish {
  /** From this command's own start to its exit. */
  seconds: number;
  stdout: string;
}

/**
 * Does all the work of starting a command except its `exec`, which `sendLine` sets off. Forking this process and
 * entering the host thus stay outside the timing, and many commands can start within a millisecond.
 */
export async function atGate(scope: Scope, host: Host, argv: readonly string[]): Promise<Child> {
  const child = new Child(scope, [...host.enter, ...GATE, ...argv]);
  await child.nextLine();
  return child;
}

/** Starts commands that wait at the gate: all at once, or evenly from now until `spreadSeconds` from now. */
export function race(scope: Scope, runners: readonly Child[], spreadSeconds = 0): Promise<Finish[]> {
  const gapMs = (spreadSeconds * 1000) / Math.max(1, runners.length - 1);
  return Promise.all(
    runners.map(async (runner, index) => {
      if (gapMs > 0) await sleep(index * gapMs, undefined, { signal: scope.signal });
      const startMs = performance.now();
      runner.sendLine();
      const stdout = await runner.output();
      return { seconds: secondsSince(startMs), stdout };
    }),
  );
}

export function secondsSince(startMs: number): number {
  return (performance.now() - startMs) / 1000;
}

export function slowestSeconds(finishes: readonly Finish[]): number {
  return Math.max(...finishes.map((finish) => finish.seconds));
}
