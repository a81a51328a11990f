import * as fs from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { processStart, statusFieldsOf } from '../../../src/os/process-id.ts';
import { eventually, finish, LAUNCHER, processes, useWorkspaces, waitingCommand, watcherOf } from '../../cli/rig.ts';

const workspaces = useWorkspaces();

async function newWorkspace() {
  const workspace = await workspaces();
  workspace.write('f', 'first');
  return workspace;
}

/** An origin that answers once `answer` is called. */
async function heldOrigin(workspace) {
  const origin = { isAsked: false };
  const released = new Promise((resolve) => Object.assign(origin, { answer: resolve }));
  const base = await workspace.serve((_, response) => {
    origin.isAsked = true;
    released.then(() => response.end('late'));
  });
  return Object.assign(origin, { url: `${base}/late` });
}

/** Python runs `setUp` and then execs its arguments, since it can set what no shell can. */
const after = (setUp) => [
  'python3',
  '-c',
  `import os, resource, signal, sys\nenv = dict(os.environb)\n${setUp}\nos.execvpe(sys.argv[1], sys.argv[1:], env)`,
];

// /bin/sh is dash on Debian, and bash on Red Hat's systems.
describe.each([[[]], [['bash', '--posix']]])('under the shell %j', (shell) => {
  const run = (...args) => [...shell, LAUNCHER, 'run', '--dir', 'task', ...args, '--'];
  const bothWays = async (setUp, command) => {
    const workspace = await newWorkspace();
    const output = (...prefix) => workspace.spawn([...after(setUp), ...prefix, ...command]).output();
    const [direct, launched] = await Promise.all([output(), output(...run('f'))]);
    return { direct, launched };
  };

  test('the command has every descriptor, and no other', async () => {
    const setUp = `os.close(0)
for fd in [3, 4, 5, 6, 7, 8, 9, 10, 11, 200, 255, 900]: os.dup2(1, fd)`;
    const { direct, launched } = await bothWays(setUp, ['ls', '/proc/self/fd']);
    expect([launched, direct]).toEqual([direct, expect.stringContaining('900')]);
  });

  test('the command has the limits, the umask, and the ignored and blocked signals', async () => {
    const setUp = `resource.setrlimit(resource.RLIMIT_NOFILE, (777, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.umask(0o027)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
for number in [signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, 40]: signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR2, 41])`;
    const command = ['grep', '-hE', '^(Max|Umask|Sig(Ign|Blk))', '/proc/self/limits', '/proc/self/status'];
    const { direct, launched } = await bothWays(setUp, command);
    expect([launched, direct]).toEqual([direct, expect.stringMatching(/open files +777/)]);
  });

  test.each([
    ['next to nothing', '{}'],
    [
      'what shells drop, change and obey',
      String.raw`{b'BASH_FUNC_module%%': b'() { echo "$1";}', b'BASH_FUNC_cd%%': b'() { exit 9;}', b'a.b-c': b'$x \\ "',
        b"it's \\": b'', b'-i': b'1', b'raw\xff': b'\x01\x7f\x81\x88\xfe\n\n', b'RAW': b'\xff', b'IFS': b'x', b'_': b'/x',
        b'OPTIND': b'7', b'PPID': b'3', b'PS1': b'>', b'SHLVL': b'9', b'OLDPWD': b'/gone', b'UID': b'u',
        b'SHELLOPTS': b'allexport:errexit:nounset', b'NODE_CHANNEL_SERIALIZATION_MODE': b'json'}`,
    ],
  ])('the environment comes through byte for byte: %s', async (_, variables) => {
    const setUp = `env = {**${variables}, **{name: env[name] for name in [b'PATH', b'HOME', b'DCACHE_P2P_SOCKET']}}`;
    const { direct, launched } = await bothWays(setUp, ['base64', '/proc/self/environ']);
    const entriesOf = (text) => Buffer.from(text, 'base64').toString('latin1').split('\0').sort();
    const isRuns = (entry) => /^(PATH|PYTHONPATH|PWD|DCACHE_P2P_RESOURCES)=/.test(entry);
    expect(entriesOf(launched).filter(isRuns)).toHaveLength(4);
    const others = (text) => entriesOf(text).filter((entry) => !isRuns(entry));
    expect(others(launched)).toEqual(others(direct));
  });

  test('arguments come through byte for byte, to a program with "=" in its name', async () => {
    const workspace = await newWorkspace();
    workspace.write('show', '#!/bin/sh\nprintf "%s|" "$@" | od -An -tx1');
    const argv = [...run('show#lr=1/show'), 'lr=1/show', '', "'"];
    const child = workspace.spawn([...after(String.raw`sys.argv.append(b'\xff\n')`), ...argv]);
    expect(await child.output()).toBe(' 7c 27 7c ff 0a 7c\n');
  });

  test.each([
    ['kill -35 $$', -35],
    ['kill -PIPE $$', -13],
    ['ulimit -c 0; kill -SEGV $$', -11],
    ['exit 139', 139],
  ])('the caller sees the very ending of %j', async (script, code) => {
    const workspace = await newWorkspace();
    const caller = ['python3', '-c', 'import subprocess, sys; print(subprocess.call(sys.argv[1:]))'];
    const exit = await workspace.spawn([...caller, ...run('f'), 'sh', '-c', script]).exited;
    expect(exit).toMatchObject({ stdout: `${code}\n`, stderr: '' });
  });

  test.each([
    ['SIGKILL', 'it'],
    ['SIGTERM', 'it'],
    ['SIGINT', 'it'],
    ['SIGINT', 'its group'],
  ])('%s to %s during the fetch ends all of run', async (signal, whom) => {
    const workspace = await newWorkspace();
    const origin = await heldOrigin(workspace);
    const child = workspace.spawn(['setsid', ...run(origin.url), 'echo', 'started']);
    await eventually(() => expect(origin.isAsked).toBe(true));
    process.kill(whom === 'it' ? child.pid : -child.pid, signal);
    // This comes only once every process that has the streams has ended.
    expect(await child.exited).toEqual({ status: 128 + constants.signals[signal], stdout: '', stderr: '' });
  });

  test('signals that the caller ignores, as under nohup, do not end the fetch, and neither does a warning', async () => {
    const workspace = await newWorkspace();
    const origin = await heldOrigin(workspace);
    const child = workspace.spawn([
      'setsid',
      'sh',
      '-c',
      'trap "" INT; exec nohup "$@"',
      'sh',
      ...run(origin.url),
      'cat',
      'late',
    ]);
    await eventually(() => expect(origin.isAsked).toBe(true));
    for (const signal of ['SIGHUP', 'SIGINT', 'SIGUSR1']) process.kill(-child.pid, signal);
    origin.answer();
    expect(await child.output()).toBe('late');
  });
});

test('the command is the very process that was started, so kill -9 ends it', async () => {
  const workspace = await newWorkspace();
  const child = await workspace.running('f', '--', 'sh', '-c', 'echo ready; echo $$; read line');
  expect(Number(await child.nextLine())).toBe(child.pid);
  child.kill('SIGKILL');
  expect((await child.exited).status).toBe(128 + 9);
  await workspace.untilTaskHas();
});

test('beside the command there is no password, no Node, no child, and no other holder of its descriptors', async () => {
  const workspace = await newWorkspace();
  const password = `secret${process.pid}x`;
  const url = (await workspace.serve((_, response) => response.end('body'))).replace('//', `//user:${password}@`);
  const argv = [LAUNCHER, 'run', '--dir', 'task', `${url}/page`, ...waitingCommand('page')];
  const child = workspace.spawn(['bash', '-c', 'exec "$@" 200>held', 'bash', ...argv]);
  await child.nextLine();
  expect(processes().filter(({ args }) => args.join().includes(password))).toEqual([]);
  expect(processes().filter(({ pid }) => statusFieldsOf(pid)?.[1] === `${child.pid}`)).toEqual([]);
  const watcher = watcherOf(child);
  for (const pid of [child.pid, watcher]) expect(fs.readlinkSync(`/proc/${pid}/exe`)).toBe(fs.realpathSync('/bin/sh'));
  expect([child.pid, watcher].map((pid) => fs.existsSync(`/proc/${pid}/fd/200`))).toEqual([true, false]);
  expect(await finish(child)).toBe('body');
});

test('a command whose first thread has ended keeps its links and its entries', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'held by a thread');
  const program = `import ctypes, os, threading
threading.Thread(target=lambda: (print('ready', flush=True), input(), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)`;
  const child = await workspace.running('f', '--', 'python3', '-c', program);
  await eventually(() => expect(statusFieldsOf(child.pid)[0]).toBe('Z'));
  await workspace.run('f#other', '--', 'true');
  await workspace.untilTaskHas('.dcache-p2p', 'f');
  expect((await workspace.json('purge', 'f')).kept).toHaveLength(1);
  await finish(child);
});

const SIGNALS = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2'];
const NAMES_SIGNALS = `for (const name of ${JSON.stringify(SIGNALS)}) process.on(name, () => console.log(name));
  process.stdin.on('data', (line) => /end/.test(line) && process.exit()); console.log('ready', process.stdin.isTTY);`;

describe.each([
  ['by the launcher', [LAUNCHER]],
  ['by Node', [process.execPath, LAUNCHER]],
])('started %s', (_, program) => {
  const run = [...program, 'run', '--quiet', '--dir', 'task'];

  test('signals go to the command, which may survive them', async () => {
    const child = (await newWorkspace()).spawn([...run, 'f', '--', process.execPath, '-e', NAMES_SIGNALS]);
    await child.nextLine();
    for (const signal of SIGNALS) {
      child.kill(signal);
      expect(await child.nextLine()).toBe(signal);
    }
    expect(await finish(child)).toBe('');
  });

  test('the command has the terminal, and Ctrl-C comes once', async () => {
    const workspace = await newWorkspace();
    workspace.write('names.cjs', NAMES_SIGNALS);
    const line = `stty -echo; echo $$; exec '${run.join("' '")}' names.cjs -- node names.cjs`;
    const terminal = workspace.spawn(['script', '-qec', line, '/dev/null'], { SHELL: '/bin/sh', NO_COLOR: '1' });
    const next = async () => (await terminal.nextLine()).trim();
    const pid = Number(await next());
    expect(await next()).toBe('ready true');
    terminal.sendLine('\x03');
    expect(await next()).toBe('SIGINT');
    // Signals are passed on in order, so a second SIGINT would come before the answer to this.
    process.kill(pid, 'SIGTERM');
    expect(await next()).toBe('SIGTERM');
    expect(await finish(terminal)).toBe('');
  });
});

test('started by Node, run shows no password, and its command does not outlive it', async () => {
  const workspace = await newWorkspace();
  const command = ['sh', '-c', 'echo $$; exec sleep 60'];
  const child = workspace.spawn([process.execPath, LAUNCHER, 'run', '--dir', 'task', 'f#secret', '--', ...command]);
  const pid = Number(await child.nextLine());
  expect(fs.readFileSync(`/proc/${child.pid}/cmdline`, 'utf8')).not.toContain('secret');
  await eventually(() => watcherOf(child));
  child.kill('SIGKILL');
  await eventually(() => expect(processStart(pid)).toBeUndefined());
  await workspace.untilTaskHas();
});

test('the launcher works through a link, from a path with a space and a quote', async () => {
  const workspace = await newWorkspace();
  const link = join(workspace.dir, "it's here");
  fs.symlinkSync(LAUNCHER, link);
  expect(await workspace.spawn([link, 'run', '--dir', "a 'b", 'f', '--', 'cat', 'f']).output()).toBe('first');
});
