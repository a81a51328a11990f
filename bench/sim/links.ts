/** One agent's control links, which fail as TCP does: late, one end at a time, and losing what was in flight. */

import { type Address, type Peer, Refused } from '../../src/cluster/address.ts';
import type { LinkMessage } from '../../src/cluster/link-messages.ts';
import { Busy, type Outcome } from '../../src/cluster/platform.ts';
import type { SimAgent } from './agent.ts';
import type { World } from './world.ts';

const DIAL_TIMEOUT_MS = 5000;
/** One-way trips in the handshakes of TCP, the private network, Noise, the stream and the hello. */
const DIAL_TRIPS = 12;
const RETRANSMIT_MS = 200;

/** One end of a connection. */
interface End {
  readonly remote: SimAgent;
  /** Writes, each with the time at which it has left the process. */
  readonly unsent: { messages: readonly LinkMessage[]; leavesAtMs: number }[];
  /** Unset during the dial. */
  other?: End;
  isSending: boolean;
  isClosed: boolean;
}

export class SimLinks {
  /** Envelopes, members, copies and other messages that have come in. */
  itemCount = 0;
  /** By the peer's id. The first is the one that is sent on. */
  private readonly ends = new Map<string, End[]>();

  constructor(
    private readonly agent: SimAgent,
    private readonly world: World,
  ) {}

  transmit(to: Peer, messages: readonly LinkMessage[]): void {
    const { agent, world } = this;
    const unreachable = (error: Error) =>
      this.ends.has(to.id) || agent.control.mesh.unreachable(to, error instanceof Refused);
    const end =
      this.ends.get(to.id)?.[0] ??
      this.connect(world.agents.get(to.id) as SimAgent, (outcome) => outcome instanceof Error && unreachable(outcome));
    end.unsent.push({ messages, leavesAtMs: agent.loop.work(this.costOf(messages)) });
    this.send(end);
  }

  dial({ host }: Address, done: Outcome<Peer>): void {
    const { agent, world } = this;
    const remote = world.agentAt.get(host);
    if (remote === agent) agent.loop.run(() => done(agent.self));
    else if (remote) this.connect(remote, done);
    else agent.loop.after(2 * world.options.latencyMs, () => done(new Error('nothing listens there')));
  }

  /** A reset is sent only once, so a peer that is out of reach learns of it when it next sends. */
  disconnect({ id }: Peer, gracefully = false): void {
    for (const end of [...(this.ends.get(id) ?? [])]) {
      const { remote, other } = end;
      this.close(end);
      if (!other || !this.world.connects(this.agent, remote)) continue;
      remote.loop.after(this.world.messageDelayMs(this.agent, remote), () => {
        for (const { messages } of gracefully ? end.unsent : []) remote.links.receive(other, messages);
        remote.loop.run(() => remote.links.reset(other));
      });
    }
  }

  closeAll(gracefully: boolean): void {
    for (const [end] of this.ends.values()) if (end) this.disconnect(end.remote.self, gracefully);
  }

  private open(remote: SimAgent, other?: End): End {
    const end = { remote, unsent: [], other, isSending: false, isClosed: false };
    this.ends.set(remote.self.id, [...(this.ends.get(remote.self.id) ?? []), end]);
    this.agent.countConnections(1);
    return end;
  }

  private close(end: End): void {
    const { id } = end.remote.self;
    const rest = (this.ends.get(id) ?? []).filter((other) => other !== end);
    end.isClosed = true;
    if (rest.length > 0) this.ends.set(id, rest);
    else this.ends.delete(id);
    this.agent.countConnections(-1);
  }

  private reset(end: End): void {
    if (end.isClosed) return;
    this.close(end);
    this.agent.control.mesh.linkBroke(end.remote.self);
  }

  private connect(remote: SimAgent, done: Outcome<Peer>): End {
    const { agent, world } = this;
    const { dialMs } = world.options.costs;
    const end = this.open(remote);
    world.counts.dials++;
    if (remote.loop.isDead) world.counts.dialsToTheDead++;
    let isOver = false;
    const fail = (error: Error) => {
      if (isOver) return;
      isOver = true;
      if (!end.isClosed) this.close(end);
      done(error);
    };
    const cancel = agent.loop.after(DIAL_TIMEOUT_MS, () =>
      fail(new (world.connects(agent, remote) ? Busy : Error)('it does not answer')),
    );
    const accept = () => {
      if (end.isClosed || agent.loop.isDead) return;
      isOver = true;
      cancel();
      end.other = remote.links.open(agent, end);
      this.send(end);
      agent.loop.run(() => done(remote.self));
    };
    const attempt = (): void => {
      if (end.isClosed) return;
      if (!world.connects(agent, remote)) agent.loop.after(RETRANSMIT_MS, attempt);
      else if (remote.loop.isDead) fail(new Refused('nothing listens there'));
      else agent.loop.run(() => remote.loop.run(accept, dialMs), dialMs);
    };
    agent.loop.after(DIAL_TRIPS * world.messageDelayMs(agent, remote), attempt);
    return end;
  }

  /** The kernel does this, so it goes on while either agent is frozen. */
  private send(end: End, notBeforeMs = 0): void {
    const { agent, world } = this;
    const { other, remote, unsent } = end;
    if (!other || !unsent[0] || end.isSending) return;
    end.isSending = true;
    const sentAtMs = Math.max(notBeforeMs, world.clock.nowMs, unsent[0].leavesAtMs);
    world.clock.at(sentAtMs + world.messageDelayMs(agent, remote), () => {
      if (end.isClosed) return;
      end.isSending = false;
      if (!world.connects(agent, remote)) return this.send(end, world.clock.nowMs + RETRANSMIT_MS);
      if (other.isClosed) agent.loop.after(world.messageDelayMs(agent, remote), () => this.reset(end));
      while (unsent[0] && unsent[0].leavesAtMs <= world.clock.nowMs)
        remote.links.receive(other, unsent.shift()?.messages ?? []);
      this.send(end);
    });
  }

  private receive(end: End, messages: readonly LinkMessage[]): void {
    const { loop, control, self } = this.agent;
    const envelopes = messages.filter(
      (message) => message.type === 'envelope' && message.body && message.to.id === self.id,
    );
    this.itemCount += itemsIn(messages);
    const read = () => {
      for (const message of messages) if (!end.isClosed) control.mesh.receive(end.remote.self, message);
    };
    loop.run(read, this.costOf(messages) + envelopes.length * this.world.options.costs.decideMs);
  }

  private costOf(messages: readonly LinkMessage[]): number {
    const { writeMs, itemMs } = this.world.options.costs;
    return writeMs + itemMs * itemsIn(messages);
  }
}

function itemsIn(messages: readonly LinkMessage[]): number {
  let count = 0;
  for (const outer of messages) {
    const message = (outer.type === 'envelope' ? outer.body?.message : outer) as
      | Partial<Record<'copies' | 'members', unknown[]>>
      | undefined;
    count += (message?.copies ?? message?.members)?.length ?? 1;
  }
  return count;
}
