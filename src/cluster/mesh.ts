/** One agent's place among the others: it joins them, knows who they are, and exchanges messages with any of them. */
import { type Cancel, every } from '../async/clock.ts';
import type { Address, Peer } from './address.ts';
import type { Letter, Post } from './link-messages.ts';
import type { Roster } from './membership/member-list.ts';
import { asSuspect, Membership } from './membership/membership.ts';
import { Prober } from './membership/prober.ts';
import { Seeds } from './membership/seeds.ts';
import type { Message } from './messages.ts';
import { LinkTable } from './overlay/link-table.ts';
import { Neighbours } from './overlay/neighbours.ts';
import { Courier } from './overlay/router.ts';
import type { Platform } from './platform.ts';
import { Rankings } from './rankings.ts';
import type { View } from './view.ts';

const HEARTBEAT_MS = 2000;

export interface MeshEvents {
  received(from: Peer, message: Exclude<Message, { type: 'news' | 'probe' | 'probed' }>): void;
  /** It is new, or is neither suspect nor dead any more. */
  arrived(member: Peer): void;
  /** It has left the ring, and nothing more is taken from it until it refutes. Messages to it are kept. */
  suspected(member: Peer): void;
  /** Messages to it and from it may have been lost. If it lives, it is `revived`. */
  died(member: Peer): void;
  /** This agent was suspect or taken for dead, and has refuted it. */
  revived(): void;
}

export class Mesh extends Rankings implements View {
  readonly seeds: Seeds;
  private readonly links: LinkTable;
  private readonly neighbours: Neighbours;
  private readonly membership: Membership;
  private readonly courier: Courier;
  private readonly prober: Prober;
  private readonly stopBeating: Cancel;
  private hasLeft = false;

  constructor(
    platform: Platform,
    roster: Roster,
    private readonly events: MeshEvents,
  ) {
    super(platform, roster);
    this.links = new LinkTable(platform, roster);
    this.neighbours = new Neighbours(platform.self, roster);
    this.membership = new Membership(platform, roster, this.links, this.neighbours, this.send, {
      arrived: (member) => {
        this.courier.resend(member);
        events.arrived(member);
      },
      suspected: (member) => {
        this.prober.forget(member);
        events.suspected(member);
      },
      died: (member) => this.lose(member),
      revived: () => {
        this.markRevived();
        this.courier.revived();
        events.revived();
      },
      foundElders: (members) => this.addElders(members),
    });
    this.courier = new Courier(platform, roster, this.links, this.neighbours, {
      sender: () => this.membership.self,
      delivered: (from, message) => this.deliver(from, message),
      silent: (peer) => this.unreachable(peer),
    });
    this.prober = new Prober(platform, roster, this.links, this.neighbours, this.courier, {
      silent: (member) => this.suspect(member),
      gone: (member) => this.membership.gone(member),
      reachedOnlyBy: (helper, member) => this.detour(member, helper),
    });
    this.seeds = new Seeds(platform, roster, this.membership);
    this.stopBeating = every(platform.clock, HEARTBEAT_MS, () => this.beat());
  }

  get hasSuspects(): boolean {
    return this.roster.hasSuspects;
  }

  get memberCount(): number {
    return this.roster.living.size;
  }

  members(): Peer[] {
    return this.roster.members();
  }

  isMember(id: string): boolean {
    return this.roster.isLiving(id);
  }

  /** Calls back at the moment from which this agent may coordinate. */
  join(seeds: readonly Address[], acquaintances: readonly Address[], joined: () => void): void {
    this.seeds.join(seeds, acquaintances, () => {
      this.membership.markJoined();
      joined();
    });
  }

  readonly send = (to: Peer, message: Message): void => {
    if (!this.hasLeft) this.courier.send(to, message);
  };

  probe(member: Peer): void {
    if (member.id !== this.platform.self.id && this.roster.isResponsive(member.id)) this.prober.probe(member);
  }

  suspect(member: Peer): boolean {
    return this.membership.suspect(member);
  }

  objectTo(member: Peer, namedBy: Peer): boolean {
    const charge = this.roster.chargeAgainst(member.id);
    if (charge) this.send(namedBy, { type: 'news', members: [asSuspect(charge)] });
    return charge !== undefined;
  }

  receive(from: Peer, post: Post): void {
    // It would otherwise refute the news of its own departure.
    if (this.hasLeft) return;
    this.links.heard(from, post);
    this.prober.heard(from, true);
    if (post.type !== 'heard') this.membership.receive(from, post);
    if (post.type === 'letter') this.sort(post);
    if (post.type === 'members' && post.intent === 'welcome') this.seeds.welcomed(from, post.hasJoined);
  }

  /** Posts may be missing. The peer may well be alive. */
  linkBroke(peer: Peer): void {
    if (this.hasLeft) return;
    this.links.broke(peer);
    this.seeds.linkBroke(peer);
    this.membership.linkBroke(peer);
  }

  /** The peer has been silent, or a dial has failed. `isRefused` says that it is no longer at its address. */
  unreachable(peer: Peer, isRefused = false): void {
    if (this.hasLeft) return;
    if (isRefused) this.links.refused(peer);
    if (!this.isMember(peer.id)) {
      // Another agent has named a peer that this one has already buried, or has never heard of.
      this.suspect(peer);
      this.lose(peer);
    } else if (isRefused) this.prober.refused(peer);
    else this.probe(peer);
  }

  leave(): void {
    this.hasLeft = true;
    this.stopBeating();
    this.seeds.stop();
    this.courier.stop();
    this.prober.stop();
    this.membership.leave();
    this.links.stop();
  }

  private sort(letter: Letter): void {
    const { from, to } = letter;
    if (to.id !== this.platform.self.id) this.courier.relay(letter);
    else {
      this.prober.heard(from, false);
      // A sender that is suspect or buried is told so by its neighbours, refutes it, and sends the letter again.
      if (!this.roster.supersedes(from)) this.courier.receive(letter);
    }
  }

  private deliver(from: Peer, message: Message): void {
    if (this.hasLeft) return;
    if (message.type === 'news') this.membership.hear(from, message.members);
    else if (message.type === 'probe' || message.type === 'probed') this.prober.receive(from, message);
    else this.events.received(from, message);
  }

  private detour(member: Peer, via: Peer): void {
    // With no link of its own to the member, the trouble is a relay's, and that relay finds a way round.
    if (!this.links.isOverdue(member.id)) return;
    this.links.close(member);
    this.membership.detour(member, via);
    this.courier.resend(member);
  }

  private lose(peer: Peer): void {
    this.links.close(peer);
    this.courier.forget(peer);
    this.prober.forget(peer);
    this.seeds.memberDied(peer);
    this.events.died(peer);
  }

  private beat(): void {
    this.membership.beat();
    const silent = this.links.beat((peer) => this.neighbours.has(peer.id) || this.seeds.awaits(peer));
    for (const peer of silent) if (!this.seeds.awaits(peer)) this.unreachable(peer);
  }
}
