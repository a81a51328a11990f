/** Shows progress on standard error: as a bar on a terminal, and otherwise as a line every ten seconds. */
import { printable } from '../api/printable.ts';
import type { Progress } from '../api/socket-api.ts';
import { formatSize, outOf } from '../config/units.ts';
import { say, writeStderr } from './output.ts';

const LINE_EVERY_MS = 10_000;
const BAR_CELLS = 24;

export async function withProgress<Options extends { quiet?: boolean }, T>(
  options: Options,
  work: (options: Options) => Promise<T>,
): Promise<T> {
  if (options.quiet) return work(options);
  const startedAtMs = Date.now();
  let linesShown = 0;
  let barShown = false;
  const onProgress = (progress: Progress) => {
    const elapsedMs = Date.now() - startedAtMs;
    const awaited = `waiting for ${progress.waitingFor ?? 'the agent'}`;
    if (process.stderr.isTTY) {
      barShown = true;
      const line = `${bar(progress)}${amounts(progress, elapsedMs) ?? awaited}`;
      drawOver(printable(line).slice(0, (process.stderr.columns || 80) - 1));
    } else if (elapsedMs >= (linesShown + 1) * LINE_EVERY_MS) {
      linesShown = Math.floor(elapsedMs / LINE_EVERY_MS);
      say([amounts(progress, elapsedMs), awaited].filter(Boolean).join(', '));
    }
  };
  try {
    return await work({ ...options, onProgress });
  } finally {
    if (barShown) drawOver('');
  }
}

function drawOver(line: string): void {
  writeStderr(`\r${line}\x1b[K`);
}

function bar({ doneBytes, totalBytes }: Progress): string {
  if (!totalBytes) return '';
  const fraction = Math.min(1, doneBytes / totalBytes);
  return `[${'='.repeat(fraction * BAR_CELLS).padEnd(BAR_CELLS)}] ${Math.floor(100 * fraction)}% `;
}

/** Returns undefined while no bytes are on their way. */
function amounts({ doneBytes, totalBytes }: Progress, elapsedMs: number): string | undefined {
  if (doneBytes === 0 || doneBytes === totalBytes) return undefined;
  return `${outOf(doneBytes, totalBytes)}, ${formatSize((1000 * doneBytes) / Math.max(1, elapsedMs))}/s`;
}
