/** The users of the machine that machine.sh boots. */
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { afterAll } from 'vitest';
import { Child } from '../../bench/rig/process.ts';
import { Scope } from '../../bench/rig/scope.ts';

if (!existsSync('/run/machine')) throw new Error('these tests change the system, so run them through their run.sh');

const scope = new Scope();
afterAll(() => scope.close());

export class User {
  readonly uid;
  readonly home;

  constructor(
    readonly name,
    readonly env = {},
  ) {
    this.uid = execFileSync('id', ['-u', name], { encoding: 'utf8' }).trim();
    this.home = execFileSync('mktemp', ['-d', `/home/${name}-XXXX`], { encoding: 'utf8' }).trim();
    execFileSync('chown', [name, this.home]);
  }

  /** Starts a script in the user's home, with `args` as $1 and on. */
  start(script, ...args) {
    const path = '/srv/bin:/run/machine/bin:/usr/sbin:/usr/bin:/sbin:/bin';
    const env = Object.entries({ HOME: this.home, PATH: path, ...this.env }).map((pair) => pair.join('='));
    const become = ['setpriv', '--reuid', this.name, '--regid', this.name, '--init-groups', 'env', '-i', ...env];
    return new Child(scope, [...become, 'bash', '-ec', script, 'bash', ...args], { cwd: this.home });
  }

  /** The output of a script that must succeed. */
  async sh(script, ...args) {
    return (await this.start(script, ...args).output()).trim();
  }

  async json(script, ...args) {
    return JSON.parse(await this.sh(script, ...args));
  }

  attempt(script, ...args) {
    return this.start(script, ...args).exited;
  }
}
