/** Sizes, rates and durations as people write and read them. */
import prettyBytes from 'pretty-bytes';
import { DcacheError } from '../api/errors.ts';

const DURATION_UNITS_MS = new Map(Object.entries({ ms: 1, s: 1e3, m: 60e3, min: 60e3, h: 3600e3, d: 86_400e3 }));

/** `10GB` is decimal. `10GiB` is binary, and so is `10G`, as in Slurm and Hadoop. A bare number is bytes. */
export function parseSize(text: string): number {
  const bytes = bytesIn(text);
  if (bytes === undefined) throw new DcacheError('USAGE', `"${text}" is not a size; write it as 500MB or 10GiB`);
  return bytes;
}

export function parseRate(text: string): number {
  // `Mb/s` is how bits are written, and taking it for bytes would allow eight times what was meant.
  const bytes = /[kKMGT]b\/s/.test(text) ? undefined : bytesIn(text.replace(/\/s\s*$/i, ''));
  if (bytes) return bytes;
  throw new DcacheError('USAGE', `"${text}" is not a rate above zero in bytes a second; write it as 50MB or 50MB/s`);
}

function bytesIn(text: string): number | undefined {
  const [, amount, prefix, suffix] =
    /^(\d+(?:\.\d+)?) ?(?:([kmgt])(ib|i|b)?|b)?$/.exec(text.trim().toLowerCase()) ?? [];
  if (!amount) return undefined;
  return Math.round(Number(amount) * (suffix === 'b' ? 1000 : 1024) ** (prefix ? 'kmgt'.indexOf(prefix) + 1 : 0));
}

export function parseDurationMs(text: string): number {
  if (text === '0') return 0;
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(text.trim().toLowerCase()) ?? [];
  const unitMs = DURATION_UNITS_MS.get(unit);
  if (!unitMs) throw new DcacheError('USAGE', `"${text}" is not a duration; write it as 500ms, 30s, 5m, 2h or 7d`);
  return Math.round(Number(amount) * unitMs);
}

export function parseCount(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text.trim())) throw new DcacheError('USAGE', `"${text}" is not a whole number above zero`);
  return Number(text);
}

/** Writes UTC, to the second. */
export function formatTime(time: number | string): string {
  return new Date(time).toISOString().replace(/\.\d+/, '');
}

export function formatSize(bytes: number): string {
  return prettyBytes(bytes, { binary: true });
}

export function outOf(bytes: number, totalBytes: number | undefined): string {
  return totalBytes === undefined ? formatSize(bytes) : `${formatSize(bytes)} of ${formatSize(totalBytes)}`;
}
