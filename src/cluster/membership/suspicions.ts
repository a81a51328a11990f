/** The time that a suspect has to refute. Each agent counts it for itself, so nobody takes another's timeout for a death. */
import { afterRunning, type Cancel } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { Platform } from '../platform.ts';
import type { MemberList } from './member-list.ts';

/** Nobody waits for a suspect, so this can be long. It follows a silence of 3 s or more. */
const REFUTE_MS = 4000;
/** Gossip takes more hops in a large cluster, and its links are busier. */
const REFUTE_MS_PER_MEMBER = 0.4;

export class Suspicions {
  /** Each suspect's deadline, by its id. */
  private readonly deadlines = new Map<string, Cancel>();

  constructor(
    private readonly platform: Platform,
    private readonly memberList: MemberList,
  ) {}

  begin({ id }: Peer, expired: () => void): void {
    const timeoutMs = REFUTE_MS + REFUTE_MS_PER_MEMBER * this.memberList.living.size;
    this.deadlines.set(id, afterRunning(this.platform.clock, timeoutMs, expired));
  }

  end({ id }: Peer): void {
    this.deadlines.get(id)?.();
    this.deadlines.delete(id);
  }

  stop(): void {
    for (const cancel of this.deadlines.values()) cancel();
  }
}
