/** Joins the membership and the overlay, so that an agent knows the other members and can send a message to any of them. */
import { type Cancel, every } from '../async/clock.ts';
import type { Address, Peer } from './address.ts';
import { KeyOwners } from './key-owners.ts';
import { type Envelope, type LinkMessage, membershipMessages } from './link-messages.ts';
import type { MemberList } from './membership/member-list.ts';
import { asSuspect, type MemberEvents, Membership } from './membership/membership.ts';
import { Prober } from './membership/prober.ts';
import { Seeds } from './membership/seeds.ts';
import { LinkTable } from './overlay/link-table.ts';
import { Neighbours } from './overlay/neighbours.ts';
import { Router } from './overlay/router.ts';
import type { Platform } from './platform.ts';

const HEARTBEAT_MS = 2000;

interface MeshEvents extends MemberEvents {
  /** The message is not the membership's, and has yet to be parsed. */
  received(from: Peer, message: unknown): void;
}

export class Mesh extends KeyOwners {
  readonly seeds: Seeds;
  private readonly links: LinkTable;
  private readonly neighbours: Neighbours;
  private readonly membership: Membership;
  private readonly router: Router;
  private readonly prober: Prober;
  private readonly stopBeating: Cancel;
  private hasLeft = false;

  constructor(
    platform: Platform,
    memberList: MemberList,
    private readonly events: MeshEvents,
  ) {
    super(platform, memberList);
    this.links = new LinkTable(platform, memberList);
    this.neighbours = new Neighbours(platform.self, memberList);
    this.membership = new Membership(platform, memberList, this.links, this.neighbours, this.send, {
      arrived: (member) => {
        this.router.resend(member);
        events.arrived(member);
      },
      suspected: (member) => {
        this.prober.forget(member);
        events.suspected(member);
      },
      died: (member) => this.forget(member),
      refuted: () => {
        this.markRefuted();
        this.router.resendAll();
        events.refuted();
      },
      foundEarlierMembers: (members) => this.addEarlierMembers(members),
    });
    this.router = new Router(platform, memberList, this.links, this.neighbours, {
      sender: () => this.membership.self,
      delivered: (from, message) => this.deliver(from, message),
      silent: (peer) => this.unreachable(peer),
    });
    this.prober = new Prober(platform, memberList, this.links, this.neighbours, this.router, {
      silent: (member) => this.suspect(member),
      gone: (member) => this.membership.markDead(member),
      reachedOnlyBy: (helper, member) => this.detour(member, helper),
    });
    this.seeds = new Seeds(platform, memberList, this.membership);
    this.stopBeating = every(platform.clock, HEARTBEAT_MS, () => this.beat());
  }

  get hasSuspects(): boolean {
    return this.memberList.hasSuspects;
  }

  get memberCount(): number {
    return this.memberList.living.size;
  }

  members(): Peer[] {
    return this.memberList.members();
  }

  isMember(id: string): boolean {
    return this.memberList.isLiving(id);
  }

  /** Calls back at the moment from which this agent may coordinate. */
  join(seeds: readonly Address[], knownPeers: readonly Address[], joined: () => void): void {
    this.seeds.join(seeds, knownPeers, () => {
      this.membership.markJoined();
      joined();
    });
  }

  readonly send = (to: Peer, message: object): void => {
    if (!this.hasLeft) this.router.send(to, message);
  };

  /** The member has just been sent a message that cannot wait. It becomes suspect unless it answers someone soon. */
  probe(member: Peer): void {
    if (member.id !== this.platform.self.id && this.memberList.isResponsive(member.id)) this.prober.probe(member);
  }

  /** Gossips that a member is suspect, which a healthy one refutes. Returns false if that was known already. */
  suspect(member: Peer): boolean {
    return this.membership.suspect(member);
  }

  /** If the member that a peer has named is suspect or dead, tells the peer so and returns true. */
  reportIfFailed(member: Peer, namedBy: Peer): boolean {
    const failure = this.memberList.failureRecordOf(member.id);
    if (failure) this.send(namedBy, { type: 'gossip', members: [asSuspect(failure)] });
    return failure !== undefined;
  }

  receive(from: Peer, message: LinkMessage): void {
    // An agent that has left would otherwise refute the gossip of its own departure.
    if (this.hasLeft) return;
    this.links.received(from, message);
    this.prober.heard(from, true);
    if (message.type !== 'ack') this.membership.receive(from, message);
    if (message.type === 'envelope') this.receiveEnvelope(message);
    if (message.type === 'members' && message.intent === 'welcome') this.seeds.welcomed(from, message.hasJoined);
  }

  /** Messages may have been lost with the link, but the peer may well be alive. */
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
      // Another agent has named a peer that this one has already marked dead, or has never heard of.
      this.suspect(peer);
      this.forget(peer);
    } else if (isRefused) this.prober.refused(peer);
    else this.probe(peer);
  }

  /** Tells the others that this agent is leaving. */
  stop(): void {
    this.hasLeft = true;
    this.stopBeating();
    this.seeds.stop();
    this.router.stop();
    this.prober.stop();
    this.membership.leave();
    this.links.stop();
  }

  private receiveEnvelope(envelope: Envelope): void {
    const { from, to } = envelope;
    if (to.id !== this.platform.self.id) this.router.relay(envelope);
    else {
      this.prober.heard(from, false);
      // A sender that is suspect or marked dead is told so by its neighbours, refutes it, and sends the envelope again.
      if (!this.memberList.supersedes(from)) this.router.receive(envelope);
    }
  }

  private deliver(from: Peer, input: unknown): void {
    if (this.hasLeft) return;
    if (!membershipMessages.knows(input)) {
      this.events.received(from, input);
      return;
    }
    const message = membershipMessages.parse(input, (skip) => this.platform.skipped(from, skip));
    if (message?.type === 'gossip') this.membership.receiveGossip(from, message.members);
    else if (message) this.prober.receive(from, message);
  }

  private detour(member: Peer, via: Peer): void {
    // With no link of its own to the member, the trouble is a relay's, and that relay finds a way round.
    if (!this.links.isOverdue(member.id)) return;
    this.links.close(member);
    this.membership.detour(member, via);
    this.router.resend(member);
  }

  private forget(peer: Peer): void {
    this.links.close(peer);
    this.router.forget(peer);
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
