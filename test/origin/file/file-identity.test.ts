import { readFileSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Mounts } from '../../../src/origin/mounts.ts';
import { MountTable } from '../../../src/os/mount-table.ts';
import { originsWith, scratch, signal } from '../harness.ts';

vi.mock('node:fs', { spy: true });
const real = await vi.importActual('node:fs');

/** Stands in for what the kernel says of another host. */
function onHost(bootId, mountinfo = (text) => text) {
  vi.mocked(readFileSync).mockImplementation((path, ...rest) => {
    const text = real.readFileSync(path, ...rest);
    if (`${path}`.endsWith('/boot_id')) return bootId;
    return path === '/proc/self/mountinfo' ? mountinfo(text) : text;
  });
  onTestFinished(() => vi.mocked(readFileSync).mockReset());
}

test("a path on a host's own disk names another file on another host", async () => {
  const dir = scratch();
  writeFileSync(`${dir}/a`, 'a');
  for (const path of [dir, `${dir}/a`]) {
    const identities = [];
    for (const host of ['one', 'one', 'two']) {
      onHost(host);
      identities.push((await originsWith().probe(`file://${path}`, signal)).identity);
    }
    expect(identities.map((identity) => identities.indexOf(identity))).toEqual([0, 0, 2]);
  }
});

test('only a network file system is shared, also one that was mounted a moment ago', () => {
  const lines = [
    '1 0 259:2 / / rw shared:1 - ext4 /dev/nvme0n1p2 rw',
    '2 1 0:53 / /my\\040home rw shared:2 master:1 - nfs4 server:/home rw',
    '3 1 0:54 / /image ro - fuse.squashfuse image ro',
  ];
  onHost('one', () => lines.join('\n'));
  const mounts = new Mounts({});
  mounts.localDiskOf(53n);
  lines.push('4 1 1273:181606 / /scratch rw - lustre server:/scratch rw');
  // What makedev(3) gives for each, and for one that is not listed.
  const devices = [66306n, 53n, 54n, 743766374n, 99n];
  expect(devices.map((device) => mounts.localDiskOf(device) === '')).toEqual([false, true, false, true, false]);
  expect(new MountTable().mountOf('/my home/a/b').point).toBe('/my home');
});
