/** Real Unix users, each running a copy of the program that all of them can read. */
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { Child } from '../../bench/rig/process.ts';
import { newScope } from '../agent/rig.ts';

/** Debian has this group and these users on every system. */
export const GROUP = 'users';
const GID = 100;
export const USERS = { service: [1, GID], alice: [2, GID], bob: [3, GID], stranger: [65534, 65534], root: [0, 0] };

export async function machine() {
  const scope = newScope();
  const root = fs.realpathSync(await scope.directory());
  fs.chmodSync(root, 0o755);
  for (const part of ['bin', 'dist', 'package.json']) fs.cpSync(part, join(root, 'program', part), { recursive: true });
  for (const path of ['', ...fs.readdirSync(join(root, 'program'), { recursive: true })])
    fs.chmodSync(join(root, 'program', path), 0o755);
  const program = [process.execPath, join(root, 'program/bin/dcache-p2p.cjs')];

  const spawn = (user, argv, env = {}) => {
    const [uid, gid] = USERS[user];
    const become = ['setpriv', `--reuid=${uid}`, `--regid=${uid === 0 ? 0 : 60_000 + (uid % 100)}`, `--groups=${gid}`];
    return new Child(scope, [...become, ...argv], {
      cwd: '/',
      env: { HOME: join(root, user), XDG_RUNTIME_DIR: '', ...env },
    });
  };
  const put = (path, content, mode = 0o644) => {
    const full = join(root, path);
    for (const made of path
      .split('/')
      .slice(0, -1)
      .map((_, i, parts) => join(root, ...parts.slice(0, i + 1)))) {
      if (fs.mkdirSync(made, { recursive: true })) fs.chmodSync(made, 0o755);
    }
    fs.writeFileSync(full, content);
    fs.chmodSync(full, mode);
    return full;
  };
  for (const [user, [uid]] of Object.entries(USERS)) {
    fs.chownSync(dirname(put(`${user}/.keep`, '')), uid, uid);
    fs.chmodSync(join(root, user), user === 'service' ? 0o755 : 0o700);
  }

  /** An agent run by the service's user. `as` runs a command against it. */
  const agent = async (name, args, env = {}) => {
    const [socket, cacheDir] = [join(root, 'service', name, 'agent.sock'), join(root, 'service', `${name}-cache`)];
    const child = spawn('service', [...program, 'agent', '--socket', socket, '--cache-dir', cacheDir, ...args], env);
    await child.until('the agent to be ready', async () => child.stderr.includes('"ready"'));
    const as = async (user, command, ...rest) => {
      const env = typeof rest.at(-1) === 'object' ? rest.pop() : {};
      const { status, stdout, stderr } = await spawn(
        user,
        [...program, command, '--json', '--socket', socket, ...rest],
        env,
      ).exited;
      return { status, stderr, ...JSON.parse(stdout) };
    };
    const fetch = (user, ...rest) => as(user, 'fetch', '--dir', join(root, user, 'job'), ...rest);
    return { child, socket, cacheDir, as, fetch };
  };
  const read = (user, path) => spawn(user, ['cat', path]).exited;
  return { root, program, spawn, put, agent, read };
}
