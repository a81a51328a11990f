import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, vi } from 'vitest';
import { DCACHE_P2P } from '../../bench/rig/cluster.ts';
import { Child } from '../../bench/rig/process.ts';
import { Scope } from '../../bench/rig/scope.ts';
import { statusFieldsOf } from '../../src/os/process-id.ts';
import { isListening } from '../../src/os/unix-socket.ts';

/** The command as users start it. */
export const LAUNCHER = DCACHE_P2P[1];

/** A command that says when it has begun, and prints FILE and ends once it is sent a line. */
export const waitingCommand = (file) => ['--', 'sh', '-c', 'echo ready; read line; cat "$0"', file];

export const eventually = (check) => vi.waitFor(check, { timeout: 30_000, interval: 20 });

/** The directory in which one test's commands start. Their links go in `task/`. */
export class Workspace {
  readonly task;

  constructor(
    readonly scope,
    readonly dir,
    readonly env,
  ) {
    this.task = join(dir, 'task');
  }

  write(name, content = name) {
    mkdirSync(dirname(join(this.dir, name)), { recursive: true });
    writeFileSync(join(this.dir, name), content);
    return join(this.dir, name);
  }

  read(name) {
    return readFileSync(join(this.dir, name), 'utf8');
  }

  /** Waits until `task/` has just these names, as it does soon after its runs have ended. */
  untilTaskHas(...names) {
    return eventually(() => expect(readdirSync(this.task).sort()).toEqual(names));
  }

  spawn(argv, env = {}) {
    return new Child(this.scope, argv, { cwd: this.dir, env: { ...this.env, ...env } });
  }

  /** In `script`, `dcache` is the command. */
  shell(script) {
    return this.spawn(['bash', '-c', `dcache() { "$CLI" "$@"; }; ${script}`], { CLI: LAUNCHER }).exited;
  }

  start(args, env = {}) {
    return this.spawn([LAUNCHER, ...args], env);
  }

  cli(...args) {
    return this.start(args).exited;
  }

  async json(command, ...args) {
    return JSON.parse(await this.start([command, '--json', ...args]).output());
  }

  fetch(...args) {
    return this.cli('fetch', '--dir', 'task', ...args);
  }

  run(...args) {
    return this.cli('run', '--dir', 'task', ...args);
  }

  /** Starts a run whose command prints "ready", and waits for that. */
  async running(...args) {
    const child = this.start(['run', '--dir', 'task', ...args]);
    expect(await child.nextLine()).toBe('ready');
    return child;
  }

  async startAgent(socket = this.env.DCACHE_P2P_SOCKET) {
    const agent = this.start(['agent', '--cache-dir', join(this.dir, 'cache'), '--socket', socket]);
    await agent.until('the agent', () => isListening(socket));
    return agent;
  }

  /** Returns the address of an HTTP server on loopback. */
  async serve(handler) {
    const server = createServer(handler).listen(0, '127.0.0.1');
    await once(server, 'listening');
    this.scope.defer(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${server.address().port}`;
  }
}

/** Returns a function that makes workspaces. They share one agent unless `shareAgent` is false. */
export function useWorkspaces({ shareAgent = true } = {}) {
  const scope = new Scope();
  let socket;
  const newWorkspace = async () => {
    const dir = realpathSync(await scope.directory());
    const places = { HOME: dir, XDG_CACHE_HOME: undefined, XDG_CONFIG_HOME: undefined, XDG_RUNTIME_DIR: undefined };
    const PATH = `${dirname(process.execPath)}:${process.env.PATH}`;
    return new Workspace(scope, dir, { ...places, PATH, DCACHE_P2P_SOCKET: socket ?? join(dir, 'agent.sock') });
  };
  beforeAll(async () => {
    if (!shareAgent) return;
    const first = await newWorkspace();
    socket = first.env.DCACHE_P2P_SOCKET;
    await first.startAgent();
  });
  afterAll(() => scope.close());
  return newWorkspace;
}

export async function finish(child) {
  child.sendLine('end');
  return child.output();
}

/** The arguments of each process that can be seen, by its id. */
export function processes() {
  const argsOf = (pid) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0');
    } catch {
      return [];
    }
  };
  return readdirSync('/proc')
    .map(Number)
    .filter(Boolean)
    .map((pid) => ({ pid, args: argsOf(pid) }));
}

/** The id of the shell that watches a run. What it has just forked looks the same, but leads no session. */
export function watcherOf(run) {
  const watchers = processes().filter(({ args }) => args[3] === 'dcache-p2p-watcher' && args[4] === `${run.pid}`);
  return watchers.find(({ pid }) => statusFieldsOf(pid)?.[3] === `${pid}`).pid;
}
