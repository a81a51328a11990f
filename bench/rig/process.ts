/** Child processes that never outlive their scope. */
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdir, readFile } from 'node:fs/promises';
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Scope } from './scope.ts';

/** Settings of the caller's shell that would slow a child's start, divert its traffic or configure an agent. */
const NOT_INHERITED =
  /^(NODE_EXTRA_CA_CERTS|NODE_OPTIONS|(DCACHE_P2P|AWS|HADOOP|SLURM|SALLOC|SBCAST|SINFO|SQUEUE)_.*|.*_PROXY)$/i;
/** Many times what 48 agents need to start and meet on two cores. */
const READY_TIMEOUT_MS = 60_000;
const POLL_INTERVAL_MS = 50;
/** The unit of the times in /proc, whatever the kernel's own tick is. */
const TICKS_PER_SECOND = 100;

/** Put before a server's command, so that its daemons and workers end with it. Needs root. */
export const OWN_PROCESSES = ['unshare', '--pid', '--mount-proc', '--fork', '--kill-child'];

export interface ChildOptions {
  cwd?: string;
  /** Added to the inherited environment. */
  env?: NodeJS.ProcessEnv;
}

export interface Exit {
  /** As a shell reports it: 128 + N after signal N, and 127 if the program could not be started. */
  status: number;
  stdout: string;
  stderr: string;
}

export interface CpuTime {
  /** By the scheduler's count, which is finer than the ticks of `stat`. */
  seconds: number;
  /** The part outside the kernel, which is only sampled at each tick. */
  userSeconds: number;
}

export class Child {
  /** Never rejects. */
  readonly exited: Promise<Exit>;
  /** What the child has written so far, less the lines that `nextLine` took. */
  stdout = '';
  stderr = '';
  running = true;
  readonly #process: ChildProcessWithoutNullStreams;
  readonly #signal: AbortSignal;

  constructor(
    scope: Scope,
    readonly argv: readonly string[],
    { cwd, env }: ChildOptions = {},
  ) {
    scope.signal.throwIfAborted();
    const [program = '', ...args] = argv;
    const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name)));
    this.#signal = scope.signal;
    this.#process = spawn(program, args, {
      cwd,
      env: { ...inherited, ...env },
      signal: scope.signal,
      killSignal: 'SIGKILL',
    });
    this.#process.stdout.setEncoding('utf8').on('data', (text) => {
      this.stdout += text;
    });
    this.#process.stderr.setEncoding('utf8').on('data', (text) => {
      this.stderr += text;
    });
    this.#process.on('error', (error) => {
      this.stderr += `${error.message}\n`;
    });
    this.#process.stdin.on('error', () => {}); // The exit says more than the broken pipe does.
    this.exited = new Promise((resolve) => {
      this.#process.on('close', (code, signal) => {
        this.running = false;
        const status = signal ? 128 + constants.signals[signal] : code === null || code < 0 ? 127 : code;
        resolve({ status, stdout: this.stdout, stderr: this.stderr });
      });
    });
    scope.defer(() => this.exited);
  }

  get pid(): number | undefined {
    return this.#process.pid;
  }

  kill(signal: NodeJS.Signals): void {
    this.#process.kill(signal);
  }

  sendLine(line = ''): void {
    this.#process.stdin.write(`${line}\n`);
  }

  endInput(text = ''): void {
    this.#process.stdin.end(text);
  }

  async nextLine(): Promise<string> {
    while (!this.stdout.includes('\n')) {
      if (!this.running) throw await this.#failure();
      await Promise.race([once(this.#process.stdout, 'data'), this.exited]);
    }
    const line = this.stdout.slice(0, this.stdout.indexOf('\n'));
    this.stdout = this.stdout.slice(line.length + 1);
    return line;
  }

  /** Polls `condition`, and fails at once if the child ends. A condition that throws is not met yet. */
  async until(awaited: string, condition: () => Promise<unknown>): Promise<void> {
    const deadlineMs = performance.now() + READY_TIMEOUT_MS;
    while (!(await condition().catch(() => false))) {
      if (!this.running) throw await this.#failure();
      if (performance.now() > deadlineMs) throw new Error(`timed out waiting for ${awaited}\n${this.stderr}`);
      await sleep(POLL_INTERVAL_MS, undefined, { signal: this.#signal });
    }
  }

  /** Waits for the exit, which must be a success, and gives the standard output. */
  async output(): Promise<string> {
    const { status, stdout } = await this.exited;
    if (status !== 0) throw await this.#failure();
    return stdout;
  }

  /** The most memory that the running child has had resident. */
  peakMemoryBytes(): Promise<number> {
    return this.#statusBytes('VmHWM');
  }

  residentBytes(): Promise<number> {
    return this.#statusBytes('VmRSS');
  }

  /** Of its living threads. */
  async cpuSeconds(): Promise<number> {
    return [...(await this.threadTimes()).values()].reduce((sum, { seconds }) => sum + seconds, 0);
  }

  mainThreadSeconds(): Promise<number> {
    return this.#scheduledSeconds('schedstat');
  }

  /** Of each living thread, by its id. The main thread's id is the process's. */
  async threadTimes(): Promise<Map<number, CpuTime>> {
    const times = new Map<number, CpuTime>();
    const read = async (id: string) => {
      const { userSeconds } = await this.#sampledSeconds(`task/${id}/stat`);
      times.set(Number(id), { seconds: await this.#scheduledSeconds(`task/${id}/schedstat`), userSeconds });
    };
    const unlessEnded = (error: NodeJS.ErrnoException) => {
      if (error.code !== 'ENOENT' && error.code !== 'ESRCH') throw error;
    };
    await Promise.all((await readdir(await this.#procPath('task'))).map((id) => read(id).catch(unlessEnded)));
    return times;
  }

  /** Of all its threads, also those that have ended. */
  processTimes(): Promise<{ userSeconds: number; systemSeconds: number }> {
    return this.#sampledSeconds('stat');
  }

  /** The established TCP connections of the host that it runs on. */
  async connectionsOfHost(): Promise<number> {
    return (await this.#readProc('net/tcp')).match(/^\s*\d+: \S+ \S+ 01 /gm)?.length ?? 0;
  }

  async #scheduledSeconds(schedstat: string): Promise<number> {
    return Number.parseInt(await this.#readProc(schedstat), 10) / 1e9;
  }

  async #sampledSeconds(stat: string) {
    // The program's name may hold spaces. It ends at the last parenthesis, and eleven fields lie between it and the times.
    const line = await this.#readProc(stat);
    const [user, system] = line
      .slice(line.lastIndexOf(')') + 2)
      .split(' ')
      .slice(11);
    return { userSeconds: Number(user) / TICKS_PER_SECOND, systemSeconds: Number(system) / TICKS_PER_SECOND };
  }

  async #statusBytes(field: string): Promise<number> {
    const kibibytes = new RegExp(String.raw`^${field}:\s*(\d+) kB`, 'm').exec(await this.#readProc('status'))?.[1];
    return Number(kibibytes) * 1024;
  }

  async #readProc(name: string): Promise<string> {
    return readFile(await this.#procPath(name), 'utf8');
  }

  async #procPath(name: string): Promise<string> {
    if (!this.running) throw await this.#failure();
    return `/proc/${this.pid}/${name}`;
  }

  async #failure(): Promise<Error> {
    const { status, stdout, stderr } = await this.exited;
    const ending = this.#signal.reason ?? `exit status ${status}`;
    return new Error(`${this.argv.join(' ')}: ${ending}\n${stderr}${stdout}`.trimEnd());
  }
}

/** Runs a command that must succeed, and gives its standard output. */
export function run(scope: Scope, argv: readonly string[], input?: string): Promise<string> {
  const child = new Child(scope, argv);
  child.endInput(input);
  return child.output();
}
