/** What one request is waiting for, to tell its client now and the log afterwards. */
import type { Fetched, Progress } from '../api/socket-api.ts';
import type { TransferStats } from '../swarm/download.ts';

const PHASES = {
  queue: 'its turn',
  version: 'the origin',
  check: 'a check of the cached copy',
  join: 'the agent to join the cluster',
  firstBlock: 'its first block',
  transfer: 'its bytes',
  digest: 'its digest',
  unpack: 'its unpacking',
  replicas: 'its replicas',
  others: 'the other nodes',
} as const;

export type Phase = keyof typeof PHASES;

/** One resource's part of a request. */
export class Step {
  readonly transfers = new Set<TransferStats>();
  private phase: Phase | undefined = 'queue';
  private readonly beganAtMs = performance.now();
  private phaseBeganAtMs = this.beganAtMs;
  private readonly spentMs = new Map<Phase, number>();

  constructor(public label: string) {}

  get waitingFor(): string | undefined {
    return this.phase && PHASES[this.phase];
  }

  /** With no phase, the step is over. */
  enter(phase?: Phase): void {
    const nowMs = performance.now();
    if (this.phase) this.spentMs.set(this.phase, (this.spentMs.get(this.phase) ?? 0) + nowMs - this.phaseBeganAtMs);
    this.phase = phase;
    this.phaseBeganAtMs = nowMs;
  }

  /** Changes the phase unless something else has changed it, as another file of the same directory may. */
  advance(from: Phase, to: Phase): void {
    if (this.phase === from) this.enter(to);
  }

  /** The time spent in the phases that have ended. */
  get totalMs(): number {
    return this.phaseBeganAtMs - this.beganAtMs;
  }

  timings(): { totalMs: number } & Partial<Record<`${Phase}Ms`, number>> {
    const phases = [...this.spentMs].map(([phase, ms]) => [`${phase}Ms`, Math.round(ms)]);
    return { totalMs: Math.round(this.totalMs), ...Object.fromEntries(phases) };
  }

  provenance(): Pick<Fetched, 'source' | 'bytesFrom'> {
    const transfers = [...this.transfers].filter(({ wasNeedless }) => !wasNeedless);
    const bytesFrom: Record<string, number> = {};
    for (const [from, bytes] of transfers.flatMap((transfer) => Object.entries(transfer.bytesFrom))) {
      bytesFrom[from] = (bytesFrom[from] ?? 0) + bytes;
    }
    return { source: 'origin' in bytesFrom ? 'origin' : transfers.length > 0 ? 'peers' : 'cache', bytesFrom };
  }
}

export class Activity {
  private readonly steps: Step[] = [];

  begin(label: string): Step {
    const step = new Step(label);
    this.steps.push(step);
    return step;
  }

  progress(): Progress {
    const transfers = [...new Set(this.steps.flatMap((step) => [...step.transfers]))];
    const doneBytes = transfers.reduce((sum, stats) => sum + stats.doneBytes, 0);
    const totalBytes = transfers.reduce((sum, { sizeBytes }) => sum + (sizeBytes ?? Number.NaN), 0);
    const unfinished = this.steps.find(({ waitingFor }) => waitingFor);
    return {
      doneBytes,
      totalBytes: Number.isNaN(totalBytes) ? undefined : totalBytes,
      waitingFor: unfinished && `${unfinished.label} (${unfinished.waitingFor})`,
    };
  }
}
