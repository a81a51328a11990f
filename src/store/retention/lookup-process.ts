/** A child process that looks at one path at a time. If a mount hangs, this process hangs and the agent does not. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';

const START_TIMEOUT_MS = 10_000;
/** It ends by itself when the agent does, since its channel then closes. */
const PROGRAM = `
  const fs = require('node:fs');
  process.on('message', ([call, path]) => {
    try {
      process.send({ result: fs[call + 'Sync'](path, { bigint: true }) });
    } catch ({ code, message }) {
      process.send({ failure: { code, message } });
    }
  });
  process.send({});`;

export type Lookup = 'readlink' | 'stat';

interface Answer {
  result?: unknown;
  failure?: { code: string; message: string };
}

export class LookupProcess {
  private readonly ended = new AbortController();
  private readonly child = spawn(process.execPath, ['--eval', PROGRAM], {
    cwd: '/',
    env: { ...process.env, NODE_OPTIONS: '' },
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    serialization: 'advanced',
  })
    .on('error', () => this.ended.abort())
    .on('exit', () => this.ended.abort());

  get isAlive(): boolean {
    return !this.ended.signal.aborted;
  }

  async started(): Promise<void> {
    const timer = setTimeout(() => this.end(), START_TIMEOUT_MS);
    await this.answer().finally(() => clearTimeout(timer));
  }

  /** Settles as the call of that name in `node:fs` does. */
  async ask(call: Lookup, path: string): Promise<unknown> {
    this.child.send([call, path]);
    const { result, failure } = await this.answer();
    if (failure) throw Object.assign(new Error(), failure);
    return result;
  }

  end(): void {
    this.ended.abort();
    this.child.kill('SIGKILL');
  }

  private async answer(): Promise<Answer> {
    return (await once(this.child, 'message', { signal: this.ended.signal }))[0];
  }
}
