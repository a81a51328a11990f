/**
 * Finds out whether another agent already coordinates a key. While a cluster boots or grows, member lists differ, and
 * every agent that ranks first in its own list would name a reader. So a new coordinator first asks the key's previous
 * owner, which asks its own. That chain reaches every agent that ever ranked first, and tells each that it no longer does.
 * An agent that has long been a member need not ask, since whoever coordinates one of its keys has told it so.
 */
import { boundedMap } from '../../async/bounded-map.ts';
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Environment } from '../scheduler-messages.ts';
import { COORDINATOR_TIMEOUT_MS } from '../timing.ts';

/** Far fewer transfers can be running for one agent's keys when it joins. */
const MAX_OTHER_COORDINATORS = 10_000;

type Found = (coordinator: Peer | undefined) => void;

interface Lookup {
  readonly isForItself: boolean;
  readonly callers: Found[];
  readonly deadline: Alarm;
}

export class Handoff {
  /** When a member that was coordinating one of this agent's keys last failed. Its nodes are about to report here. */
  otherFailedAtMs = -Infinity;
  private readonly lookups = new Map<string, Lookup>();
  /** The members that have said that they are coordinating this agent's keys, by key. */
  private readonly others = boundedMap<string, Peer>(MAX_OTHER_COORDINATORS);

  constructor(private readonly env: Environment) {}

  findCoordinator(key: string, purpose: 'forItself' | 'forAnother', found: Found): void {
    if (this.lookups.get(key)?.callers.push(found)) return;
    const lookup = { isForItself: purpose === 'forItself', callers: [found], deadline: new Alarm(this.env.clock) };
    this.lookups.set(key, lookup);
    this.ask(key, lookup);
  }

  noteCoordinator(key: string, member: Peer): void {
    this.others.set(key, member);
  }

  memberFailed(member: Peer): void {
    for (const [key, { id }] of [...this.others]) {
      if (id !== member.id) continue;
      this.others.delete(key);
      this.otherFailedAtMs = this.env.clock.nowMs();
    }
  }

  stop(): void {
    for (const { deadline } of this.lookups.values()) deadline.clear();
  }

  private ask(key: string, lookup: Lookup): void {
    const { mesh } = this.env;
    const target = () => {
      const interimOwner = lookup.isForItself ? mesh.interimOwnerOf(key) : undefined;
      const member = this.others.get(key) ?? interimOwner ?? mesh.previousOwnerOf(key);
      if (member) lookup.deadline.set(COORDINATOR_TIMEOUT_MS, () => mesh.suspect(member));
      return member;
    };
    this.env.rpc.call(target, { type: 'findCoordinator', key }, (result) => {
      // The member that said that it was coordinating has finished, and the previous owner has yet to be asked.
      if (!result?.coordinator && this.others.delete(key)) return this.ask(key, lookup);
      this.lookups.delete(key);
      lookup.deadline.clear();
      for (const found of lookup.callers) found(result?.coordinator);
    });
  }
}
