/** The coordinating side of an agent: decides which keys are its own, and hands their messages to their states. */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import { NEWCOMER_MS } from '../../cluster/key-owners.ts';
import { isCidKey } from '../keys.ts';
import type { CoordinatorMessage, Copy, Environment, MessageOf } from '../scheduler-messages.ts';
import { COLLECT_HOLDERS_MS, COLLECT_REPORTS_MS, HANDOFF_DELAY_MS } from '../timing.ts';
import { Handoff } from './handoff.ts';
import { type CoordinatorContext, type KeyRecord, KeyState } from './key-state.ts';

/** By then, the holders have long told a newcomer of the keys that are now its own. */
const FORGET_MS = 2 * NEWCOMER_MS;
/** The gossip of a failure reaches every member in this time. */
const GOSSIP_MS = 200;

export class Coordinator {
  /** A key has a state while something is going on, and a record while it merely has holders. */
  private readonly states = new Map<string, KeyState>();
  private readonly records = new Map<string, KeyRecord>();
  private readonly handoff: Handoff;
  private readonly env: Environment;
  private readonly forgetting: Alarm;
  private readonly tellingNewOwners: Alarm;
  private lastArrivalMs = -Infinity;

  constructor(private readonly context: CoordinatorContext) {
    this.env = context.env;
    this.handoff = new Handoff(this.env);
    this.tellingNewOwners = new Alarm(this.env.clock);
    this.forgetting = new Alarm(this.env.clock);
  }

  receive(from: Peer, message: CoordinatorMessage): void {
    switch (message.type) {
      case 'join':
        this.join(from, message);
        break;
      case 'offer':
        this.states.get(message.key)?.offer(from.id, message);
        break;
      case 'demote':
        this.states.get(message.key)?.demoteOnRequest(from.id);
        break;
      case 'have':
        for (const copy of message.copies) this.have(from, copy);
        break;
      case 'leave':
        for (const key of message.keys) {
          if (message.isLoss) this.stateOf(key)?.died(from.id);
          else this.stateOf(key)?.leave(from.id);
        }
        break;
      case 'closeCohort':
        this.states.get(message.key)?.plan.closeCohortOf(from.id);
        break;
      case 'parentFailed':
        this.parentFailed(from, message);
        break;
      case 'present':
        this.states.get(message.key)?.failures.answered(from.id);
        break;
      case 'latency':
        this.states.get(message.key)?.noteLatency(from, message);
        break;
      case 'findHolders':
        this.findHolders(from, message);
        break;
      case 'readFailed':
        this.states.get(message.key)?.readFailed(from, message.code);
        break;
      case 'coordinating':
        this.handoff.noteCoordinator(message.key, from);
        break;
      case 'findCoordinator':
        this.findCoordinator(from, message);
        break;
    }
  }

  /** Forgets, in a while, the records that have passed to newcomers. */
  memberArrived(): void {
    this.lastArrivalMs = this.env.clock.nowMs();
    for (const state of this.states.values()) state.replicaCheck.memberArrived();
    this.tellNewOwnersSoon();
    this.forgetting.set(FORGET_MS, () => {
      const hasPassed = (key: string) => this.env.mesh.coordinatorOf(key).id !== this.env.self.id;
      for (const key of this.records.keys()) if (hasPassed(key)) this.records.delete(key);
      for (const [key, state] of this.states) if (state.isIdle && hasPassed(key)) this.close(key, state, undefined);
    });
  }

  /** While this agent was suspect or marked dead, another may have named a reader for its keys. */
  refuted(): void {
    for (const [key, state] of this.states) {
      state.checkWaitingNodes();
      if (state.hasHolders) continue;
      state.ownsKey = false;
      this.acquire(key, state);
    }
  }

  memberFailed(member: Peer): void {
    for (const [key, { holders }] of this.records) if (holders.some(({ id }) => id === member.id)) this.stateOf(key);
    for (const state of this.states.values()) state.died(member.id);
    this.handoff.memberFailed(member);
    this.tellNewOwnersSoon();
  }

  stop(): void {
    for (const state of this.states.values()) state.stop();
    this.handoff.stop();
    this.forgetting.clear();
    this.tellingNewOwners.clear();
  }

  /** A key stays with the agent that has its state, even once a newcomer outranks that agent. */
  private join(from: Peer, join: MessageOf<'join'>): void {
    const { key } = join;
    const known = this.stateOf(key);
    const owner = known ? this.env.self : this.env.mesh.coordinatorOf(key);
    if (owner.id !== this.env.self.id) {
      this.env.send(from, { type: 'redirect', key, to: owner });
      return;
    }
    const state = known ?? this.open(key);
    if (!known) this.acquire(key, state);
    state.join(from, join);
  }

  private parentFailed(child: Peer, report: MessageOf<'parentFailed'>): void {
    const { key } = report;
    const state = this.states.get(key);
    if (state?.includes(child.id)) state.parentFailed(child, report);
    else this.env.send(child, { type: 'notInPlan', key });
  }

  /** An agent that starts announces its whole cache, and most of that needs no state. */
  private have(holder: Peer, copy: Copy): void {
    const { key, content, checkReplicas, wantedCopies } = copy;
    const state = this.stateOf(key) ?? (checkReplicas && this.open(key));
    if (state) state.have(holder, copy);
    else this.records.set(key, { content, wantedCopies, holders: [holder] });
  }

  /** The key's state, which is made afresh from its record if need be. */
  private stateOf(key: string): KeyState | undefined {
    return this.states.get(key) ?? (this.records.has(key) ? this.open(key) : undefined);
  }

  private open(key: string): KeyState {
    const state: KeyState = new KeyState(
      key,
      this.context,
      (record) => this.close(key, state, record),
      this.records.get(key),
    );
    this.records.delete(key);
    this.states.set(key, state);
    return state;
  }

  private close(key: string, state: KeyState, record: KeyRecord | undefined): void {
    state.stop();
    if (this.states.get(key) !== state) return;
    this.states.delete(key);
    if (record) this.records.set(key, record);
  }

  /** The members have changed, and a running transfer's key may now be another's. */
  private tellNewOwnersSoon(): void {
    this.tellingNewOwners.ensure(HANDOFF_DELAY_MS, () => {
      for (const [key, state] of this.states) {
        const owner = state.hasHolders ? this.env.self : this.env.mesh.coordinatorOf(key);
        if (owner.id !== this.env.self.id) this.env.send(owner, { type: 'coordinating', key });
      }
    });
  }

  /** Lets a new state name a reader only once nobody else can have the file or be reading it. */
  private acquire(key: string, state: KeyState): void {
    const { clock } = this.env;
    const holdersByMs = clock.nowMs() + (isCidKey(key) ? COLLECT_HOLDERS_MS : 0);
    this.handoff.findCoordinator(key, 'forItself', (coordinator) => {
      if (state.hasHolders || this.states.get(key) !== state) return;
      if (coordinator && coordinator.id !== this.env.self.id) {
        state.redirect(coordinator);
        this.close(key, state, undefined);
      } else this.onceCollected(key, () => state.takeOwnership(), holdersByMs);
    });
  }

  private onceCollected(key: string, action: () => void, notBeforeMs = -Infinity): void {
    const { clock } = this.env;
    const reportsByMs = Math.max(this.env.mesh.ownerFailedAtMs(key), this.handoff.otherFailedAtMs) + COLLECT_REPORTS_MS;
    const waitMs = Math.max(notBeforeMs, reportsByMs) - clock.nowMs();
    if (waitMs > 0) clock.after(waitMs, action);
    else action();
  }

  private findHolders(requester: Peer, request: MessageOf<'findHolders'>): void {
    const { key, limit } = request;
    const holders = () => this.states.get(key)?.holders() ?? this.records.get(key)?.holders ?? [];
    const others = () =>
      holders()
        .filter(({ id }) => id !== requester.id)
        .slice(0, limit);
    const reply = () => this.env.rpc.replier(requester, request)({ holders: others() });
    if (others().length === limit) reply();
    // This agent may itself be the newcomer, which the holders have yet to tell.
    else this.onceCollected(key, reply, this.lastArrivalMs + COLLECT_REPORTS_MS);
  }

  private findCoordinator(requester: Peer, request: MessageOf<'findCoordinator'>): void {
    const { key } = request;
    const { self, clock } = this.env;
    const reply = (found: Peer | undefined) => {
      const coordinator = found ?? (this.states.has(key) || this.records.has(key) ? self : undefined);
      this.env.rpc.replier(requester, request)({ coordinator });
    };
    if (this.records.has(key) || this.states.get(key)?.ownsKey) {
      reply(self);
      return;
    }
    this.handoff.findCoordinator(key, 'forAnother', (found) => {
      // The requester must first hear of a previous owner's failure, or it would not wait for that owner's nodes.
      const waitMs = found ? 0 : this.env.mesh.ownerFailedAtMs(key) + GOSSIP_MS - clock.nowMs();
      clock.after(waitMs, () => reply(found));
    });
  }
}
