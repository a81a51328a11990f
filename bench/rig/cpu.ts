/** A process's use of the CPU: the time that it and each of its threads spend, and the cores that it may run on. */
import { readFile } from 'node:fs/promises';
import type { Child, CpuTime } from './process.ts';

/** The process's total is counted in ticks and the threads are read one by one, so the two differ a little. */
const MAX_UNACCOUNTED = { share: 0.02, seconds: 0.05 };

export interface CpuUsage {
  userSeconds: number;
  systemSeconds: number;
  mainThread: CpuTime;
  /** Every thread, the main one too. */
  threads: CpuTime[];
}

/** Starts the interval. The function that it returns ends it, and fails if a busy thread has exited meanwhile. */
export async function watchCpu(child: Child): Promise<() => Promise<CpuUsage>> {
  const read = () => Promise.all([child.processTimes(), child.threadTimes()]);
  const [processBefore, threadsBefore] = await read();
  return async () => {
    const [processAfter, threadsAfter] = await read();
    const spentBy = (id = 0): CpuTime => {
      const [before, after] = [threadsBefore.get(id), threadsAfter.get(id)];
      const spent = (field: keyof CpuTime) => (after?.[field] ?? Number.NaN) - (before?.[field] ?? 0);
      return { seconds: spent('seconds'), userSeconds: spent('userSeconds') };
    };
    const threads = [...threadsAfter.keys()].map(spentBy);
    const userSeconds = processAfter.userSeconds - processBefore.userSeconds;
    const systemSeconds = processAfter.systemSeconds - processBefore.systemSeconds;

    const seconds = userSeconds + systemSeconds;
    const unaccounted = threads.reduce((left, thread) => left - thread.seconds, seconds);
    if (unaccounted > MAX_UNACCOUNTED.share * seconds + MAX_UNACCOUNTED.seconds)
      throw new Error(`threads that used ${unaccounted.toFixed(2)} s of CPU ended before their time could be read`);
    return { userSeconds, systemSeconds, mainThread: spentBy(child.pid), threads };
  };
}

/** Put before a command to keep all its threads on the first core that this process may use. */
export async function onOneCore(): Promise<string[]> {
  const [, core = '0'] = /^Cpus_allowed_list:\s*(\d+)/m.exec(await readFile('/proc/self/status', 'utf8')) ?? [];
  return ['taskset', '--cpu-list', core];
}
