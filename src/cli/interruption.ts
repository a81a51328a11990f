/** Lets work that has something to clear up hear of a signal, before the process dies of it. */

const SIGNALS = ['SIGHUP', 'SIGINT', 'SIGTERM'] as const;

/** `work` calls `standDown` once it has nothing more to clear up, or means to handle the signals itself. */
export async function interruptibly<T>(
  isNeeded: boolean | undefined,
  work: (signal?: AbortSignal, standDown?: () => void) => Promise<T>,
): Promise<T> {
  if (!isNeeded) return work();
  const interruption = new AbortController();
  const interrupt = (name: NodeJS.Signals) => interruption.abort(name);
  const standDown = () => {
    for (const name of SIGNALS) process.off(name, interrupt);
    if (interruption.signal.aborted) process.kill(process.pid, interruption.signal.reason);
  };
  for (const name of SIGNALS) process.once(name, interrupt);
  return work(interruption.signal, standDown).finally(standDown);
}
