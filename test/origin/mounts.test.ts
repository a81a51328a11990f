import { execFileSync } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { open, stat } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { Mounts } from '../../src/origin/mounts.ts';
import { failure, HASTY, scratch, signal } from './harness.ts';

test('hung mounts time out, and leave threads for other mounts and for the cache', async () => {
  const fifo = `${scratch()}/fifo`;
  execFileSync('mkfifo', [fifo]);
  const mounts = new Mounts({ ...HASTY, stallTimeoutMs: 50 });
  const stuck = [];
  // Opening a FIFO that has no writer holds a thread, as a hung mount does.
  const hang = (path) =>
    failure(
      mounts.run(path, signal, () => stuck[stuck.push(open(fifo)) - 1]),
      'TIMEOUT',
    );

  await Promise.all(Array.from({ length: 8 }, (_, i) => hang(`/proc/${i}`)));
  expect(stuck).toHaveLength(2);
  expect(await mounts.run('/elsewhere', signal, async () => 'served')).toBe('served');

  await Promise.all(Array.from({ length: 8 }, (_, i) => hang(`/elsewhere/${i}`)));
  expect((await stat(fifo)).isFIFO()).toBe(true);

  const writer = openSync(fifo, 'w');
  for (const handle of stuck) await (await handle).close();
  closeSync(writer);
  await mounts.queue('/proc', async () => {});
  expect(stuck).toHaveLength(3);
});
