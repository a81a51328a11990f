/** One agent's control links, which fail as TCP does: late, one end at a time, and losing what was in flight. */
import type { Peer } from '../../src/net/address.ts';
import type { Message } from '../../src/net/messages.ts';
import type { SimAgent } from './agent.ts';
import type { World } from './world.ts';

const DIAL_TIMEOUT_MS = 5000;
/** One-way trips in the handshakes of TCP, Noise and the hello. */
const DIAL_TRIPS = 6;
const RETRANSMIT_MS = 200;

/** One end of a connection. */
interface End {
  readonly remote: SimAgent;
  readonly unsent: Message[];
  /** Unset during the dial. */
  other?: End;
  isSending: boolean;
  isClosed: boolean;
}

export class SimLinks {
  /** By the peer's id. The first is the one that is sent on. */
  private readonly ends = new Map<string, End[]>();

  constructor(
    private readonly agent: SimAgent,
    private readonly world: World,
  ) {}

  send(to: Peer, message: Message): void {
    const { agent } = this;
    if (to.id === agent.self.id) {
      agent.after(0, () => agent.receive(to, message));
      return;
    }
    const end = this.ends.get(to.id)?.[0] ?? this.dial(this.world.agents.get(to.id) as SimAgent);
    end.unsent.push(message);
    if (end.other && !end.isSending) this.transmit(end, this.world.messageDelayMs());
  }

  /** A reset is sent only once, so a peer that is out of reach learns of it when it next sends. */
  disconnect({ id }: Peer, gracefully = false): void {
    for (const end of this.ends.get(id) ?? []) {
      end.isClosed = true;
      const { remote, other } = end;
      if (!other || !this.world.connects(this.agent, remote)) continue;
      remote.after(this.world.messageDelayMs(), () => {
        for (const message of gracefully && !other.isClosed ? end.unsent : []) remote.receive(this.agent.self, message);
        remote.links.reset(other);
      });
    }
    this.ends.delete(id);
  }

  closeAll(gracefully: boolean): void {
    for (const [end] of this.ends.values()) if (end) this.disconnect(end.remote.self, gracefully);
  }

  private open(remote: SimAgent, other?: End): End {
    const end = { remote, unsent: [], other, isSending: false, isClosed: false };
    this.ends.set(remote.self.id, [...(this.ends.get(remote.self.id) ?? []), end]);
    return end;
  }

  private close(end: End): void {
    end.isClosed = true;
    const rest = (this.ends.get(end.remote.self.id) ?? []).filter((other) => other !== end);
    this.ends.set(end.remote.self.id, rest);
  }

  private reset(end: End): void {
    if (end.isClosed) return;
    this.close(end);
    this.agent.control.linkBroke(end.remote.self);
  }

  private dial(remote: SimAgent): End {
    const { agent, world } = this;
    const end = this.open(remote);
    if (remote.isDead) world.counts.dialsToTheDead++;
    const attempt = (waitedMs: number): void => {
      if (end.isClosed) return;
      const connects = world.connects(agent, remote);
      if (connects && remote.isRunning) {
        end.other = remote.links.open(agent, end);
        this.transmit(end, 0);
      } else if ((connects && remote.isDead) || waitedMs >= DIAL_TIMEOUT_MS) {
        this.close(end);
        agent.control.unreachable(remote.self);
      } else agent.after(RETRANSMIT_MS, () => attempt(waitedMs + RETRANSMIT_MS));
    };
    agent.after(DIAL_TRIPS * world.messageDelayMs(), () => attempt(0));
    return end;
  }

  /** The kernel does this, so it goes on while either agent is frozen. */
  private transmit(end: End, delayMs: number): void {
    const { agent, world } = this;
    const other = end.other as End;
    end.isSending = true;
    world.clock.after(delayMs, () => {
      if (end.isClosed) return;
      if (!world.connects(agent, end.remote)) return this.transmit(end, RETRANSMIT_MS);
      end.isSending = false;
      if (other.isClosed) agent.after(world.messageDelayMs(), () => this.reset(end));
      for (const message of end.unsent.splice(0)) {
        end.remote.after(0, () => other.isClosed || end.remote.receive(agent.self, message));
      }
    });
  }
}
