/** Does the store's periodic work in the background, so that no task waits for it. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { DiskStore } from './disk-store.ts';

const UPKEEP_MS = 30_000;
/** A task whose agent restarted asks again within seconds, and a requeued job within minutes. */
const KEEP_PARTIAL_DOWNLOADS_MS = 10 * 60_000;

export async function runUpkeep(store: DiskStore, signal: AbortSignal) {
  const beganAtMs = performance.now();
  const runOnce = async () => {
    if (performance.now() - beganAtMs > KEEP_PARTIAL_DOWNLOADS_MS) store.partialDownloads.discardAll();
    await (store.quota.excessBytes > 0 ? shrinkToQuota(store) : store.refresh());
    await store.catalog.recordUses();
    await store.syncs.allFiles();
    if (signal.aborted) return;
    store.disk.keepSpareFiles();
    await store.trash.retryOne();
  };
  while (await sleep(UPKEEP_MS, true, { signal, ref: false }).catch(() => false))
    await runOnce().catch(store.logFailure);
}

/** The quota may have been lowered since the last run. */
export async function shrinkToQuota(store: DiskStore): Promise<void> {
  await store.refresh();
  store.evictor.evict(store.quota.excessBytes, 0);
  await store.trash.emptied();
}
