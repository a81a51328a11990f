/** What this agent has done since it started, for `status`, the metrics and the log. */
import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import type { DcacheError, ErrorCode } from '../api/errors.ts';
import type { Fetched } from '../api/socket-api.ts';
import type { Content } from '../content/manifest.ts';
import type { Download } from '../swarm/download.ts';
import type { Step } from './activity.ts';

/** A hit takes a round trip to the origin. One that takes this long had a reason that an admin will want to know. */
const SLOW_HIT_MS = 500;

export class Totals extends EventEmitter<{
  fetched: [source: Fetched['source'], seconds: number];
  failed: [code: ErrorCode];
}> {
  private readonly running = new Set<Download>();
  private ended = { originBytes: 0, peerBytes: 0 };

  constructor(private readonly log: Logger) {
    super();
  }

  /** What callers' transfers have brought. Each byte from a peer is one that the origin did not have to send. */
  bytes(): { originBytes: number; peerBytes: number } {
    return [...this.running].reduce(plus, this.ended);
  }

  count(transfer: Download): void {
    if (this.running.has(transfer)) return;
    this.running.add(transfer);
    const end = () => {
      this.running.delete(transfer);
      this.ended = plus(this.ended, transfer);
    };
    transfer.result.then(end, end);
  }

  failed({ code, message, cause }: DcacheError): void {
    this.emit('failed', code);
    if (code === 'BUG') this.log.error({ code, stack: (cause as Error | undefined)?.stack }, message);
    else this.log.info({ code }, message);
  }

  /** A fetch that moved bytes or was slow gets one line in the log, which says where its time went. */
  fetched(step: Step, content: Content): void {
    step.enter();
    const { source, bytesFrom } = step.provenance();
    this.emit('fetched', source, step.totalMs / 1000);
    if (source === 'cache' && step.totalMs < SLOW_HIT_MS) return;
    const message = source === 'cache' ? 'slow hit' : 'cold fetch';
    this.log.info({ uri: step.label, ...content, source, bytesFrom, ...step.timings() }, message);
  }

  /** Logs a slow fetch that failed or was given up. These are often the slowest of all. */
  unfinished(step: Step, code: ErrorCode): void {
    const { label: uri, waitingFor } = step;
    step.enter();
    const timings = step.timings();
    if (timings.totalMs < SLOW_HIT_MS) return;
    this.log.warn({ uri, code, waitingFor, bytesFrom: step.provenance().bytesFrom, ...timings }, 'unfinished fetch');
  }
}

function plus(sum: { originBytes: number; peerBytes: number }, { stats }: Download) {
  const { origin = 0, ...peers } = stats.bytesFrom;
  return {
    originBytes: sum.originBytes + origin,
    peerBytes: Object.values(peers).reduce((a, b) => a + b, sum.peerBytes),
  };
}
