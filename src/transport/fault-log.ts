/** Logs what goes wrong with a peer's traffic, at a rate that a bad peer cannot raise. */
import type { Logger } from 'pino';
import { messageOf } from '../api/errors.ts';
import { type Address, formatAddress } from '../cluster/address.ts';

const PERIOD_MS = 60_000;
/** One host cannot use up the lines of a period that the others may need. */
const MAX_LINES = { perHost: 10, inAll: 200 };
/** An error may quote what the peer has sent. */
const MAX_TEXT_LENGTH = 1000;

/** `what` says what happened, as in "sent a malformed frame". */
export type OnFault = (peer: Address, what: string, error: unknown) => void;

export class FaultLog {
  /** A peer's port changes with each of its connections, so lines are counted by host. */
  private readonly linesByHost = new Map<string, number>();
  private lines = 0;
  private omitted = 0;

  constructor(private readonly log: Logger) {}

  readonly report: OnFault = (peer, what, error) => {
    const hostLines = this.linesByHost.get(peer.host) ?? 0;
    if (hostLines >= MAX_LINES.perHost || this.lines >= MAX_LINES.inAll) {
      this.omitted++;
      return;
    }
    if (this.lines++ === 0) setTimeout(() => this.endPeriod(), PERIOD_MS).unref();
    this.linesByHost.set(peer.host, hostLines + 1);
    const stack = error instanceof Error ? error.stack?.slice(0, MAX_TEXT_LENGTH) : undefined;
    this.log.warn({ stack }, `${formatAddress(peer)} ${what}: ${messageOf(error).slice(0, MAX_TEXT_LENGTH)}`);
  };

  private endPeriod(): void {
    if (this.omitted > 0) this.log.warn(`${this.omitted} more faults in peers' traffic were not logged`);
    this.linesByHost.clear();
    this.lines = this.omitted = 0;
  }
}
