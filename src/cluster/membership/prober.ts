/**
 * Finds out whether a silent member has failed, or only the route to it: SWIM's indirect probes. Other members are asked
 * to ping it, and it becomes suspect only if none of them gets an ack either.
 */
import { afterRunning, type Cancel } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { MessageOf, Send } from '../messages.ts';
import type { LinkTable } from '../overlay/link-table.ts';
import type { Neighbours } from '../overlay/neighbours.ts';
import type { Platform } from '../platform.ts';
import type { Roster } from './member-list.ts';

const HELPERS = 3;
/** Most members have answered by then, and no helper need be asked. */
const DIRECT_MS = 400;
/** For a live member to get round to a ping, beside the time to send the request and its answer a second time. */
const THINKING_MS = 500;
/** An agent that hears from no helper is probably the one in trouble, so it tries this often before it blames another. */
const MAX_ROUNDS = 3;
/** After two heartbeats with no word from anyone, it stops asking. Each helper would be the next member to probe. */
const ISOLATED_MS = 4500;

export interface ProberEvents {
  /** No member that was asked has heard from it. */
  silent(member: Peer): void;
  /** Its process has ended. */
  gone(member: Peer): void;
  /** It answers the helper, and not this agent. */
  reachedOnlyBy(helper: Peer, member: Peer): void;
}

interface Probe {
  readonly member: Peer;
  cancel: Cancel;
  helpers: Peer[];
  hasHeardHelper: boolean;
  wasRefused: boolean;
  /** The first helper that got an ack. */
  reachedBy?: Peer;
}

export class Prober {
  /** By the id of the member that is probed. */
  private readonly probes = new Map<string, Probe>();
  /** Those for whom this agent is pinging a member, by that member's id and then their own. */
  private readonly requesters = new Map<string, Map<string, Peer>>();
  private heardAtMs = Infinity;

  constructor(
    private readonly platform: Platform,
    private readonly roster: Roster,
    private readonly links: LinkTable,
    private readonly neighbours: Neighbours,
    private readonly courier: { readonly send: Send; readonly resendMs: number },
    private readonly events: ProberEvents,
  ) {}

  /** The caller has just sent the member something that draws an answer, which serves as the direct probe. */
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
    this.concludeUnwitnessed();
  }

  /** Something has come from the member, over its link or through relays. */
  heard(member: Peer, isDirect: boolean): void {
    this.heardAtMs = this.platform.clock.nowMs();
    this.answerRequesters(member, 'ack');
    // A relayed letter says nothing of a link that is silent or refused.
    const hasBadLink = this.links.isOverdue(member.id) || this.probes.get(member.id)?.wasRefused;
    if (isDirect || !hasBadLink) this.end(member);
    for (const probe of this.probes.values()) probe.hasHeardHelper ||= probe.helpers.some(({ id }) => id === member.id);
  }

  receive(from: Peer, message: MessageOf<'probe' | 'probed'>): void {
    if (message.type === 'probe') {
      this.ping(message.member, from);
      return;
    }
    const probe = this.probes.get(message.id);
    if (message.outcome === 'ack' && probe) probe.reachedBy ??= from;
    else if (probe?.wasRefused && !probe.reachedBy) this.conclude(probe);
  }

  /** The member is suspect or dead, which every requester will hear. */
  forget(member: Peer): void {
    this.end(member);
    this.requesters.delete(member.id);
    this.concludeUnwitnessed();
  }

  stop(): void {
    for (const { member } of this.probes.values()) this.end(member);
  }

  private open(member: Peer): Probe {
    const probe = { member, cancel() {}, helpers: [], hasHeardHelper: false, wasRefused: false };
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
    for (const helper of isIsolated ? [] : probe.helpers) this.courier.send(helper, { type: 'probe', member });
    probe.cancel = afterRunning(this.platform.clock, THINKING_MS + 2 * this.courier.resendMs, () => {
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

  /** A refusal stands unconfirmed if every helper has gone too, as when a whole cluster stops. */
  private concludeUnwitnessed(): void {
    const hasGone = ({ id }: Peer) => !this.roster.isLiving(id) || this.probes.get(id)?.wasRefused;
    const probe = [...this.probes.values()].find(({ wasRefused, helpers }) => wasRefused && helpers.every(hasGone));
    if (probe) this.conclude(probe);
  }

  private conclude({ member }: Probe): void {
    this.end(member);
    this.events.gone(member);
  }

  private ping(member: Peer, requester: Peer): void {
    if (this.roster.buried(member.id)) this.courier.send(requester, { type: 'probed', id: member.id, outcome: 'gone' });
    if (!this.roster.isResponsive(member.id)) return;
    const requesters = this.requesters.get(member.id) ?? new Map<string, Peer>();
    if (requesters.size === 0) this.links.post(member, { type: 'heartbeat' });
    this.requesters.set(member.id, requesters.set(requester.id, requester));
  }

  private answerRequesters({ id }: Peer, outcome: MessageOf<'probed'>['outcome']): void {
    const requesters = this.requesters.get(id)?.values() ?? [];
    this.requesters.delete(id);
    for (const requester of requesters) this.courier.send(requester, { type: 'probed', id, outcome });
  }
}
