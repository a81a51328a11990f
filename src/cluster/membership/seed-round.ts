/** One pass through the seeds. All agents go in one order and stop at a few, so they meet however many are listed. */
import type { Clock } from '../../async/clock.ts';
import { type Address, formatAddress } from '../address.ts';
import { Busy, type Outcome } from '../platform.ts';

const SEEDS_TO_GREET = 3;
/** A seed that is slow to answer does not keep the next from being tried. */
const STAGGER_MS = 1000;

/** The callbacks come later, never at once. */
export interface SeedContact {
  /** No more seeds are to be tried. */
  isOver(): boolean;
  resolve(seed: Address, done: (addresses: Address[]) => void): void;
  greet(address: Address, done: Outcome<{ id: string }>): void;
}

export class SeedRound {
  private readonly names: Address[];
  private readonly addresses: Address[] = [];
  private readonly answeredIds = new Set<string>();
  private readonly findings = { firstAnswered: false, foundBusy: false };
  /** These greetings have no outcome yet, and the recent ones among them are still expected to succeed. */
  private readonly open = new Set<Address>();
  private readonly recent = new Set<Address>();
  private isResolving = false;
  private isAtFirst = true;

  constructor(
    seeds: readonly Address[],
    private readonly clock: Clock,
    private readonly contact: SeedContact,
    private readonly done: (findings: SeedRound['findings']) => void,
  ) {
    // Seeds are sorted before they are resolved, since a host often finds a loopback address under its own name.
    this.names = sorted(seeds);
  }

  advance(): void {
    while (!this.isResolving && this.answeredIds.size + this.recent.size < SEEDS_TO_GREET && !this.contact.isOver()) {
      if (this.addresses.length > 0) this.greet(this.addresses.shift() as Address);
      else if (this.names.length > 0) this.resolve(this.names.shift() as Address);
      else break;
    }
    if (this.open.size === 0 && !this.isResolving) this.done(this.findings);
  }

  private resolve(seed: Address): void {
    this.isResolving = true;
    this.contact.resolve(seed, (addresses) => {
      this.isResolving = false;
      this.isAtFirst &&= addresses.length > 0;
      this.addresses.push(...sorted(addresses));
      this.advance();
    });
  }

  private greet(address: Address): void {
    const isFirst = this.isAtFirst;
    this.isAtFirst = false;
    this.open.add(address);
    this.recent.add(address);
    const cancel = this.clock.after(STAGGER_MS, () => {
      this.recent.delete(address);
      this.advance();
    });
    this.contact.greet(address, (outcome) => {
      cancel();
      this.open.delete(address);
      this.recent.delete(address);
      if (outcome instanceof Error) this.findings.foundBusy ||= outcome instanceof Busy;
      else {
        this.answeredIds.add(outcome.id);
        this.findings.firstAnswered ||= isFirst;
      }
      this.advance();
    });
  }
}

function sorted(addresses: readonly Address[]): Address[] {
  const byName = new Map(addresses.map((address) => [formatAddress(address), address]));
  return [...byName].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, address]) => address);
}
