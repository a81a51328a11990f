/**
 * Gives a version to a file whose origin gives none. The nodes that ask within one coalescing window get the same random
 * version, and so share one read. It is drawn after they have all asked, so that the read is current for each of them.
 */
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Environment, MessageOf } from '../scheduler-messages.ts';

/** A window closes once nobody new has asked for this long. */
const QUIET_MS = 200;
const MAX_WINDOW_MS = 2000;
/** Past this, a node draws a version of its own and reads alone, which is wasteful but right. */
const TIMEOUT_MS = 2 * MAX_WINDOW_MS;

interface Window {
  readonly repliers: ((result: { version: string }) => void)[];
  readonly closesByMs: number;
  readonly closing: Alarm;
}

export class TemporaryVersions {
  private readonly windows = new Map<string, Window>();

  constructor(private readonly env: Environment) {}

  ask(key: string, done: (version: string) => void): void {
    const coordinator = () => this.env.mesh.coordinatorOf(key);
    this.env.rpc.call(
      coordinator,
      { type: 'temporaryVersion', key },
      (result) => done(result?.version ?? this.draw()),
      TIMEOUT_MS,
    );
  }

  receive(from: Peer, request: MessageOf<'temporaryVersion'>): void {
    const { clock } = this.env;
    const { key } = request;
    const window = this.windows.get(key) ?? {
      repliers: [],
      closesByMs: clock.nowMs() + MAX_WINDOW_MS,
      closing: new Alarm(clock),
    };
    this.windows.set(key, window);
    window.repliers.push(this.env.rpc.replier(from, request));
    window.closing.set(Math.min(QUIET_MS, window.closesByMs - clock.nowMs()), () => {
      this.windows.delete(key);
      const version = this.draw();
      for (const reply of window.repliers) reply({ version });
    });
  }

  private draw(): string {
    return [0, 1].map(() => Math.floor(this.env.random() * 2 ** 53).toString(36)).join('');
  }
}
