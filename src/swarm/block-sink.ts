/** Passes one subscription's blocks from a parent to a file, on whichever thread, and measures this node's part in that. */
import type { Sample } from '../scheduler/node/block-latency.ts';
import type { BlockSink } from '../transport/blocks/block-client.ts';
import type { LinkPriority } from '../transport/blocks/link-priority.ts';

/** With no sample, a block is still on its way. */
export type OnSample = (sample?: Sample) => void;

/** A background copy is given the link to which it must yield. */
export function sinkFor(
  put: BlockSink['take'],
  disk: { readonly totalWritingMs: number },
  onSample: OnSample,
  yieldsTo: LinkPriority | undefined,
): BlockSink {
  const workedSoFar = () => ({ diskMs: disk.totalWritingMs, threadMs: performance.eventLoopUtilization().active });
  let before = workedSoFar();
  return {
    take: (block) => put(block) ?? yieldsTo?.yieldToTasks(),
    trickled: () => onSample(),
    timed: (sample) => {
      const now = workedSoFar();
      const workedMs = Math.max(now.diskMs - before.diskMs, now.threadMs - before.threadMs);
      before = now;
      onSample({ ...sample, workedMs });
    },
  };
}
