/**
 * Stand-in versions for files whose origin gives none. Nodes that ask together get the same random one, and so share
 * one read. It is drawn after they have all asked, so that read is current for each of them.
 */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { MessageOf } from '../../cluster/messages.ts';
import type { Environment, View } from '../../cluster/view.ts';

/** A round starts once nobody new has asked for this long. */
const QUIET_MS = 200;
const MAX_GATHER_MS = 2000;
/** Past this, a node reads for itself, which is wasteful but right. */
const ANSWER_TIMEOUT_MS = 2 * MAX_GATHER_MS;

export class Rounds {
  private readonly gathering = new Map<string, { askers: [Peer, string][]; byMs: number; alarm: Alarm }>();
  private readonly asking = new Map<string, (nonce: string) => void>();

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {}

  next(key: string, answer: (nonce: string) => void): void {
    // The ticket keeps the answer to an earlier question, whose read may have begun, from being taken for this one's.
    const ticket = this.draw();
    const cancel = this.env.clock.after(ANSWER_TIMEOUT_MS, () => this.asking.get(ticket)?.(this.draw()));
    this.asking.set(ticket, (nonce) => {
      this.asking.delete(ticket);
      cancel();
      answer(nonce);
    });
    this.env.send(this.view.coordinatorOf(key), { type: 'nextRound', key, ticket });
  }

  receive(from: Peer, message: MessageOf<'nextRound' | 'round'>): void {
    if (message.type === 'round') {
      this.asking.get(message.ticket)?.(message.nonce);
      return;
    }
    const { clock, send } = this.env;
    const { key, ticket } = message;
    const round = this.gathering.get(key) ?? {
      askers: [],
      byMs: clock.nowMs() + MAX_GATHER_MS,
      alarm: new Alarm(clock),
    };
    this.gathering.set(key, round);
    round.askers.push([from, ticket]);
    round.alarm.set(Math.min(QUIET_MS, round.byMs - clock.nowMs()), () => {
      this.gathering.delete(key);
      const nonce = this.draw();
      for (const [asker, ticket] of round.askers) send(asker, { type: 'round', ticket, nonce });
    });
  }

  private draw(): string {
    return [0, 1].map(() => Math.floor(this.env.random() * 2 ** 53).toString(36)).join('');
  }
}
