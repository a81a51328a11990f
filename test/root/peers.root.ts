/** The benchmark's sbcast and udpcast, on a network of the test's own. */
import { readdirSync, readlinkSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { sbcastToEveryNode } from '../../bench/contestants/sbcast.ts';
import { udpcastToEveryNode } from '../../bench/contestants/udpcast.ts';
import { run } from '../../bench/rig/process.ts';
import { createStage, round } from '../../bench/rig/stage.ts';
import { MiB, newScope } from '../agent/rig.ts';

const SHAPE = { nodes: 4, rate: 100e6, sizeBytes: MiB + 1 };

function networkOf(pid) {
  try {
    return readlinkSync(`/proc/${pid}/ns/net`);
  } catch {
    return undefined; // It has ended, or is not a process.
  }
}

/** Runs one round, and checks that it leaves no process on any node, however it ends. */
async function cleanRound(contestant, change = (stage) => stage) {
  const scope = newScope();
  const stage = await createStage(scope, SHAPE);
  const names = await Promise.all(
    stage.hosts.map(({ enter }) => run(scope, [...enter, 'readlink', '/proc/self/ns/net'])),
  );
  const processes = () => readdirSync('/proc').filter((pid) => names.includes(`${networkOf(pid)}\n`));
  const before = processes();
  expect(before).toHaveLength(SHAPE.nodes);
  try {
    return await round(scope, change(stage), contestant);
  } finally {
    await expect.poll(processes).toEqual(before);
  }
}

describe.each([
  ['sbcast', sbcastToEveryNode],
  ['udpcast', udpcastToEveryNode],
])('%s', (_name, toEveryNode) => {
  const tuned = (tuning) => (scope, stage) => toEveryNode(scope, stage, tuning);

  test('gets the file to every node with one read of the origin', async () => {
    expect(await cleanRound(tuned({}))).toMatchObject({ originBytes: SHAPE.sizeBytes });
  });

  test('fails if the copies have other bytes', async () => {
    const otherDigest = (stage) => ({ ...stage, file: { ...stage.file, sha256: '0' } });
    await expect(cleanRound(tuned({}), otherDigest)).rejects.toThrow("does not have the origin's bytes");
  });

  test('stops its daemons and receivers when the sender fails', async () => {
    await expect(cleanRound(tuned({ 'no-such-option': true }))).rejects.toThrow('unrecognized option');
  });

  test('stops everything when it is interrupted in mid-transfer', async () => {
    const slowly = async (scope, stage) => {
      await stage.hosts[1].setRate(1e5);
      return scope.nested((inner) => toEveryNode(inner, stage, {}), 5000);
    };
    await expect(cleanRound(slowly)).rejects.toThrow('gave up');
  });
});
