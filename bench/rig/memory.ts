/** Equal conditions in the page cache, for contestants that only the CPU limits. */
import { freemem } from 'node:os';
import { GiB } from './data.ts';
import { run } from './process.ts';
import type { Scope } from './scope.ts';
import type { Stage } from './stage.ts';

/** More than the host takes back in the few seconds of a transfer. */
const SPARE_BYTES = 2 * GiB;
const MAX_SHARE_OF_FREE_MEMORY = 0.5;
/** A smaller file costs less to write than a command does to start, whichever pages it gets. */
const MIN_FILE_BYTES = GiB / 64;

/**
 * Touches and frees enough memory for `copies` of the stage's file. It must come just before the clock starts.
 *
 * A virtual machine may return free memory to its host within seconds, and a page that comes back from there costs many
 * times what a recently used one does. Without this, a contestant that starts quickly would inherit cheap pages from
 * the one before it, and a contestant that has servers to start would not. On a limited link the cost is hidden.
 */
export async function warmFreeMemory(scope: Scope, { shape }: Stage, copies: number): Promise<void> {
  if (Number.isFinite(shape.rate) || shape.sizeBytes < MIN_FILE_BYTES) return;
  const bytes = Math.floor(Math.min(copies * shape.sizeBytes + SPARE_BYTES, MAX_SHARE_OF_FREE_MEMORY * freemem()));
  await run(scope, ['dd', 'if=/dev/zero', 'of=/dev/null', `bs=${bytes}`, 'count=1', 'iflag=fullblock']);
}
