/**
 * Has other nodes take copies of what this node holds. Nodes that have the bytes are asked first, and only learn the
 * keys; the shortfall goes to the CID's holders on the ring, in zones that have no copy first. So two nodes that spread
 * one file choose the same nodes.
 */
import type { Environment, View } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import type { Peer } from '../net/address.ts';
import type { Errand } from '../net/member-requests.ts';
import type { Census } from './census.ts';
import type { Errands } from './errands.ts';

/** Files being spread in the background: enough to hide the round trips of small ones. */
const BACKGROUND_FILES = 4;
/** Files being looked at by an agent that is stopping. Most need no more than two round trips. */
const PARTING_FILES = 64;
/** If this many nodes have no room, the cluster is full, and asking on would dial all of it. */
const MAX_REFUSALS = 64;

/** What this node has. */
export interface Holdings {
  contentOf(key: string): Content | undefined;
  /** The keys other than the CID itself. */
  keysOf(cid: string): readonly string[];
}

type Done = (otherCopies: number) => void;

export class Replicator {
  private readonly queued = new Set<string>();
  private running = 0;

  constructor(
    private readonly env: Environment,
    private readonly view: View,
    private readonly census: Census,
    private readonly errands: Errands,
    private readonly holdings: Holdings,
    private readonly replicas: number,
  ) {}

  /** For a caller that is waiting. */
  now(content: Content, done: Done): void {
    this.spread(content, this.replicas - 1, 'now', done);
  }

  /** The key's coordinator has found too few copies. */
  later(key: string): void {
    const content = this.holdings.contentOf(key);
    if (content) this.queued.add(content.cid);
    this.startQueued();
  }

  /** Has one other node vouch for each file. A listed holder may be stopping too, and then declines. */
  handOn(keys: readonly string[], done: () => void): void {
    const byCid = new Map(
      keys.flatMap((key) => this.holdings.contentOf(key) ?? []).map((content) => [content.cid, content]),
    );
    const files = [...byCid.values()];
    let [started, ended] = [0, 0];
    const startNext = (): void => {
      const content = files[started++];
      if (content) this.spread(content, 1, 'now', () => (++ended === files.length ? done() : startNext()));
    };
    if (files.length === 0) done();
    for (let lane = 0; lane < PARTING_FILES; lane++) startNext();
  }

  /** Has one node that is not among `except` take the file, for a node that can reach none of its holders. */
  relay(content: Content, key: string, except: (id: string) => boolean, done: Done): void {
    const candidates = this.view.holdersFor(content.cid).filter(({ id }) => !except(id));
    this.offer({ content, keys: key === content.cid ? [] : [key], replica: 'now' }, candidates, 1, done);
  }

  private startQueued(): void {
    for (const cid of this.queued) {
      if (this.running === BACKGROUND_FILES) return;
      this.queued.delete(cid);
      const content = this.holdings.contentOf(cid);
      if (!content) continue;
      this.running++;
      this.spread(content, this.replicas - 1, 'later', () => {
        this.running--;
        this.startQueued();
      });
    }
  }

  private spread(content: Content, wanted: number, replica: Errand['replica'], done: Done): void {
    this.census.ask(content.cid, wanted, (holders) => {
      const others = acrossZones(this.view.holdersFor(content.cid), [this.env.self, ...holders]);
      const errand = { content, keys: [...this.holdings.keysOf(content.cid)], replica };
      this.offer(errand, [...holders, ...others], wanted, done);
    });
  }

  /** Keeps `wanted` offers open or accepted, until the candidates run out. */
  private offer(errand: Errand, candidates: readonly Peer[], wanted: number, done: Done): void {
    const queue = candidates.slice(0, wanted + MAX_REFUSALS);
    let [open, accepted] = [0, 0];
    const proceed = (): void => {
      for (const candidate of queue.splice(0, wanted - accepted - open)) {
        open++;
        this.errands.send(candidate, errand, (failure) => {
          open--;
          if (!failure) accepted++;
          // The file is gone, and the next candidate would find the same.
          if (failure === 'NOT_FOUND') queue.length = 0;
          proceed();
        });
      }
      if (open === 0) done(accepted);
    };
    proceed();
  }
}

/** The members that have no copy, in an order that keeps the zones' numbers of copies even. */
function acrossZones(ranked: readonly Peer[], holders: readonly Peer[]): Peer[] {
  const taken = new Set(holders.map(({ id }) => id));
  const copies = new Map<string | undefined, number>();
  const turns = [...holders, ...ranked.filter(({ id }) => !taken.has(id))].map((peer) => {
    const turn = copies.get(peer.zone) ?? 0;
    copies.set(peer.zone, turn + 1);
    return { peer, turn };
  });
  return turns
    .slice(holders.length)
    .sort((a, b) => a.turn - b.turn)
    .map(({ peer }) => peer);
}
