/** Lets work that has something to clear up hear of a signal, before the process dies of it. */
import { constants } from 'node:os';

const SIGNALS = ['SIGHUP', 'SIGINT', 'SIGTERM'] as const;
const LAUNCHER_POLL_MS = 100;
/** A container's first process gets only the signals that it handles, and cannot die of one. */
const IS_INIT = process.pid === 1;

/** The shell that this process works for. The caller knows only that one, so this process shares its fate. */
export interface Launcher {
  /** The signals that it ignores or blocks. */
  readonly spares: readonly NodeJS.Signals[];
  isOver(): boolean;
}

export async function interruptibly<T>(
  isNeeded: boolean | undefined,
  work: (signal?: AbortSignal) => Promise<T>,
  launcher?: Launcher,
): Promise<T> {
  const interruption = isNeeded ? new AbortController() : undefined;
  const interrupt = (name: NodeJS.Signals) => (interruption ? interruption.abort(name) : die(name));
  const heard = SIGNALS.filter((name) => (isNeeded || IS_INIT) && !launcher?.spares.includes(name));
  for (const name of heard) process.once(name, interrupt);
  for (const name of launcher?.spares ?? []) process.on(name, () => {});
  const poll = launcher && setInterval(() => launcher.isOver() && interrupt('SIGINT'), LAUNCHER_POLL_MS);
  try {
    return await work(interruption?.signal);
  } finally {
    clearInterval(poll);
    for (const name of heard) process.off(name, interrupt);
    if (interruption?.signal.aborted) die(interruption.signal.reason);
  }
}

function die(name: NodeJS.Signals): void {
  if (IS_INIT) process.exit(128 + constants.signals[name]);
  process.removeAllListeners(name).kill(process.pid, name);
}
