/**
 * Finds out whether a silent member has failed, or only the route to it: SWIM's indirect probes. Other members are asked
 * to ping it, and it becomes suspect only if none of them gets an ack either.
 */

import { afterRunning, type Cancel } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { MembershipMessage } from '../link-messages.ts';
import type { LinkTable } from '../overlay/link-table.ts';
import type { Neighbours } from '../overlay/neighbours.ts';
import type { Platform, Send } from '../platform.ts';
import type { MemberList } from './member-list.ts';

const HELPERS = 3;
/** Most members have answered by then, and no helper need be asked. */
const DIRECT_MS = 400;
/** A live member answers a ping in this time. The time to resend the request and its answer is added to it. */
const PING_MS = 500;
/** An agent that hears from no helper is probably the one in trouble, so it tries this often before it blames another. */
const MAX_ROUNDS = 3;
/** An agent that has heard from nobody for two heartbeats asks no helpers, since it would have to probe each of them next. */
const ISOLATED_MS = 4500;

export interface ProberEvents {
  /** No helper has had an ack from the member. */
  silent(member: Peer): void;
  /** The member's process has ended. */
  gone(member: Peer): void;
  /** The member answers the helper, and not this agent. */
  reachedOnlyBy(helper: Peer, member: Peer): void;
}

interface Probe {
  readonly member: Peer;
  cancel: Cancel;
  helpers: Peer[];
  hasAskedHelpers: boolean;
  hasHeardHelper: boolean;
  wasRefused: boolean;
  /** The first helper that had an ack. */
  reachedBy?: Peer;
}

export class Prober {
  private readonly probes = new Map<string, Probe>();
  /** The agents that have asked this one to ping a member, by that member's id and then by their own. */
  private readonly requesters = new Map<string, Map<string, Peer>>();
  private heardAtMs = Infinity;

  constructor(
    private readonly platform: Platform,
    private readonly memberList: MemberList,
    private readonly links: LinkTable,
    private readonly neighbours: Neighbours,
    private readonly router: { readonly send: Send<MembershipMessage>; readonly resendMs: number },
    private readonly events: ProberEvents,
  ) {}

  /** The caller has just sent the member something that it must answer, which serves as the direct probe. */
  probe(member: Peer): void {
    if (this.probes.has(member.id)) return;
    const probe = this.open(member);
    probe.cancel = afterRunning(this.platform.clock, DIRECT_MS, () => this.askHelpers(probe, 1));
  }

  /** Nothing listens at the member's address, or another agent does. A firewall can say the same, so helpers are asked. */
  refused(member: Peer): void {
    this.answerRequesters(member, 'gone');
    if (this.probes.get(member.id)?.wasRefused) return;
    this.end(member);
    this.askHelpers(Object.assign(this.open(member), { wasRefused: true }), 1);
    this.acceptUnconfirmableRefusal();
  }

  /** Something has come from the member, over its link or through relays. */
  heard(member: Peer, isDirect: boolean): void {
    this.heardAtMs = this.platform.clock.nowMs();
    this.answerRequesters(member, 'ack');
    // A relayed envelope says nothing of a link that is silent or refused.
    const hasBadLink = this.links.isOverdue(member.id) || this.probes.get(member.id)?.wasRefused;
    if (isDirect || !hasBadLink) this.end(member);
    for (const probe of this.probes.values())
      probe.hasHeardHelper ||= probe.hasAskedHelpers && probe.helpers.some(({ id }) => id === member.id);
  }

  receive(from: Peer, message: Exclude<MembershipMessage, { type: 'gossip' }>): void {
    if (message.type === 'pingRequest') {
      this.ping(message.member, from);
      return;
    }
    const probe = this.probes.get(message.id);
    if (message.outcome === 'ack' && probe) probe.reachedBy ??= from;
    else if (probe?.wasRefused && !probe.reachedBy) this.declareGone(probe);
  }

  /** The member is suspect or dead, which every requester will hear. */
  forget(member: Peer): void {
    this.end(member);
    this.requesters.delete(member.id);
    this.acceptUnconfirmableRefusal();
  }

  stop(): void {
    for (const { member } of this.probes.values()) this.end(member);
  }

  private open(member: Peer): Probe {
    const probe = {
      member,
      cancel() {},
      helpers: [],
      hasAskedHelpers: false,
      hasHeardHelper: false,
      wasRefused: false,
    };
    this.probes.set(member.id, probe);
    return probe;
  }

  private end({ id }: Peer): void {
    this.probes.get(id)?.cancel();
    this.probes.delete(id);
  }

  /** All agents choose the same helpers, which mostly have a link to the member. So thousands of probes dial nobody. */
  private askHelpers(probe: Probe, round: number): void {
    const { member } = probe;
    probe.helpers = this.neighbours.nearestTo(member, HELPERS);
    const isIsolated = this.platform.clock.nowMs() - this.heardAtMs > ISOLATED_MS && !probe.wasRefused;
    probe.hasAskedHelpers = !isIsolated;
    for (const helper of isIsolated ? [] : probe.helpers) this.router.send(helper, { type: 'pingRequest', member });
    probe.cancel = afterRunning(this.platform.clock, PING_MS + 2 * this.router.resendMs, () => {
      const isCutOff = probe.helpers.length > 0 && !probe.hasHeardHelper;
      if (isCutOff && round < MAX_ROUNDS) {
        this.askHelpers(probe, round + 1);
        return;
      }
      this.end(member);
      if (probe.reachedBy) this.events.reachedOnlyBy(probe.reachedBy, member);
      else this.events.silent(member);
    });
  }

  /** A refusal needs no confirmation if every helper has gone too, as when a whole cluster stops. */
  private acceptUnconfirmableRefusal(): void {
    const hasGone = ({ id }: Peer) => !this.memberList.isLiving(id) || this.probes.get(id)?.wasRefused;
    const probe = [...this.probes.values()].find(({ wasRefused, helpers }) => wasRefused && helpers.every(hasGone));
    if (probe) this.declareGone(probe);
  }

  private declareGone({ member }: Probe): void {
    this.end(member);
    this.events.gone(member);
  }

  private ping(member: Peer, requester: Peer): void {
    if (this.memberList.tombstoneOf(member.id))
      this.router.send(requester, { type: 'pingResult', id: member.id, outcome: 'gone' });
    if (!this.memberList.isResponsive(member.id)) return;
    const requesters = this.requesters.get(member.id) ?? new Map<string, Peer>();
    if (requesters.size === 0) this.links.send(member, { type: 'heartbeat' });
    this.requesters.set(member.id, requesters.set(requester.id, requester));
  }

  private answerRequesters({ id }: Peer, outcome: 'ack' | 'gone'): void {
    const requesters = this.requesters.get(id)?.values() ?? [];
    this.requesters.delete(id);
    for (const requester of requesters) this.router.send(requester, { type: 'pingResult', id, outcome });
  }
}
