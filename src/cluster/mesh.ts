/** One agent's place among the others: it joins them, knows who they are, and exchanges messages with any of them. */
import { type Cancel, every } from '../model/clock.ts';
import type { Address, Peer } from '../net/address.ts';
import type { Message } from '../net/messages.ts';
import type { Letter, Post } from '../net/posts.ts';
import { Courier } from './courier.ts';
import { LinkTable } from './link-table.ts';
import { Membership } from './membership.ts';
import { Neighbours } from './neighbours.ts';
import type { Platform } from './platform.ts';
import { Rankings } from './rankings.ts';
import type { Roster } from './roster.ts';
import { Seeds } from './seeds.ts';
import type { View } from './view.ts';

const HEARTBEAT_MS = 2000;
/** For a live agent that others are waiting for, beside the time to send a question and its answer a second time. */
const THINKING_MS = 900;

export interface MeshEvents {
  received(from: Peer, message: Exclude<Message, { type: 'news' }>): void;
  arrived(member: Peer): void;
  /** Messages to it and from it may have been lost. If it lives, it is `revived`. */
  died(member: Peer): void;
  /** This agent was taken for dead, and has denied it. */
  revived(): void;
}

export class Mesh extends Rankings implements View {
  readonly seeds: Seeds;
  private readonly links: LinkTable;
  private readonly neighbours: Neighbours;
  private readonly membership: Membership;
  private readonly courier: Courier;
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
      arrived: events.arrived,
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
    this.seeds = new Seeds(platform, roster, this.membership);
    this.stopBeating = every(platform.clock, HEARTBEAT_MS, () => this.beat());
  }

  get answerMs(): number {
    return THINKING_MS + 2 * this.courier.resendMs;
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

  accuse(member: Peer): boolean {
    return this.membership.accuse(member);
  }

  objectTo(member: Peer, namedBy: Peer): boolean {
    const buried = this.roster.buried(member.id);
    if (buried) this.send(namedBy, { type: 'news', members: [buried] });
    return buried !== undefined;
  }

  receive(from: Peer, post: Post): void {
    // It would otherwise deny the news of its own departure.
    if (this.hasLeft) return;
    this.links.heard(from, post);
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

  unreachable(peer: Peer): void {
    // Another agent may have named a peer that this one has already buried, or has never heard of.
    if (!this.hasLeft && !this.accuse(peer)) this.lose(peer);
  }

  leave(): void {
    this.hasLeft = true;
    this.stopBeating();
    this.seeds.stop();
    this.courier.stop();
    this.membership.leave();
    this.links.stop();
  }

  private sort(letter: Letter): void {
    const { from, to } = letter;
    if (to.id !== this.platform.self.id) this.courier.relay(letter);
    // A sender that was buried and lives is told so by its neighbours, and sends the letter again.
    else if (!this.roster.supersedes(from)) this.courier.receive(letter);
  }

  private deliver(from: Peer, message: Message): void {
    if (this.hasLeft) return;
    if (message.type === 'news') this.membership.hear(from, message.members);
    else this.events.received(from, message);
  }

  private lose(peer: Peer): void {
    this.links.close(peer);
    this.courier.forget(peer);
    this.seeds.memberDied(peer);
    this.events.died(peer);
  }

  private beat(): void {
    this.membership.beat();
    const silent = this.links.beat((peer) => this.neighbours.has(peer.id) || this.seeds.awaits(peer));
    for (const peer of silent) if (!this.seeds.awaits(peer)) this.unreachable(peer);
  }
}
