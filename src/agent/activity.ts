/** What one request is waiting for, to tell its client. */
import type { Fetched, Progress } from '../model/api.ts';
import type { Transfer } from '../swarm/transfer.ts';

/** One resource's part of a request. */
export class Step {
  waitingFor: string | undefined = 'its turn';
  readonly transfers = new Set<Transfer>();

  constructor(readonly label: string) {}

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
    const doneBytes = transfers.reduce((sum, { file }) => sum + file.receivedBytes, 0);
    const totalBytes = transfers.reduce((sum, { sizeBytes }) => sum + (sizeBytes ?? Number.NaN), 0);
    const unfinished = this.steps.find(({ waitingFor }) => waitingFor);
    return {
      doneBytes,
      totalBytes: Number.isNaN(totalBytes) ? undefined : totalBytes,
      waitingFor: unfinished && `${unfinished.label} (${unfinished.waitingFor})`,
    };
  }
}
