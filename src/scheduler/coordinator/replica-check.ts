/** Decides when a coordinator counts a key's copies, so that it can have one holder replace those that are missing. */
import { Alarm, type Clock } from '../../async/clock.ts';

export const REPLICA_CHECK_DELAY_MS = {
  /** Nodes that are about to fetch the file anyway go first, and count as copies. */
  fetch: 2000,
  /** An agent that is only restarting is back by then, with its cache. */
  loss: 10_000,
};

export interface Copies {
  wanted(): number;
  count(): number;
  /** Nobody is fetching the file. */
  areFinal(): boolean;
  counted(areTooFew: boolean): void;
}

export class ReplicaCheck {
  private readonly alarm: Alarm;
  private hasLostOne = false;

  constructor(
    clock: Clock,
    private readonly copies: Copies,
  ) {
    this.alarm = new Alarm(clock);
  }

  /** A count is due, or a lost copy has yet to be replaced. */
  get isPending(): boolean {
    return this.alarm.isPending || this.hasLostOne;
  }

  after(cause: keyof typeof REPLICA_CHECK_DELAY_MS): void {
    const { copies } = this;
    this.alarm.set(REPLICA_CHECK_DELAY_MS[cause], () => {
      if (copies.areFinal()) copies.counted(copies.count() < copies.wanted());
      else this.after('fetch');
    });
  }

  /** This must be called while the holder still counts. */
  holderDied(): void {
    this.hasLostOne ||= this.copies.count() === this.copies.wanted();
    this.after('loss');
  }

  holderCame(): void {
    this.hasLostOne &&= this.copies.count() < this.copies.wanted();
  }

  /** The newcomer may take a lost copy that no other node could. A cluster that merely grows moves nothing. */
  memberArrived(): void {
    if (this.hasLostOne) this.after('loss');
  }

  stop(): void {
    this.alarm.clear();
  }
}
