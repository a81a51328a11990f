import { expect, test } from 'vitest';
import { VirtualClock } from '../../bench/sim/time.ts';
import { Jobs } from '../../src/scheduler/node/job-reads.ts';

const MiB = 1024 * 1024;

function rig() {
  const time = new VirtualClock();
  const after = (delayMs, action) => {
    let isCancelled = false;
    time.after(delayMs, () => isCancelled || action());
    return () => {
      isCancelled = true;
    };
  };
  const jobs = new Jobs({ clock: { nowMs: () => time.nowMs, after }, random: () => 0 });
  const [offered, demoted] = [[], []];
  const add = (name, sizeMiB, jobId = 'job') => {
    let doneBytes = 0;
    const file = {
      sizeBytes: sizeMiB * MiB,
      doneBytes: () => doneBytes,
      offer: () => offered.push(name),
      demote: () => demoted.push(name),
    };
    const job = jobs.add(jobId, file);
    const read = (mebibytes) => {
      doneBytes += mebibytes * MiB;
      job.progressed(file, mebibytes * MiB);
    };
    return {
      job,
      read,
      maxConnections: () => job.maxConnectionsFor(file),
      demoted: () => job.demoted(file),
      ordered: (order) => job.ordered(file, order),
      remove: () => job.remove(file),
    };
  };
  return { add, offered, demoted, run: (durationMs) => time.runUntil(() => false, durationMs) };
}

test('the largest file is offered first, and the next once a quarter of it has been read', () => {
  const { add, offered, run } = rig();
  const [, large] = [add('small', 10), add('large', 100)];
  expect(offered).toEqual([]);
  run(100);
  large.ordered('read');
  for (let count = 0; count < 24; count++) {
    run(600);
    large.read(1);
  }
  expect(offered).toEqual(['large']);
  large.read(1);
  expect(offered).toEqual(['large', 'small']);
});

test('a file that another node reads is never offered, and holds no other back', () => {
  const { add, offered, run } = rig();
  const [a, b] = [add('a', 8), add('b', 8), add('c', 8)];
  run(100);
  b.ordered('follow');
  expect(offered).toEqual(['a']);
  a.ordered('follow');
  run(10_000);
  expect(offered).toEqual(['a', 'c']);
});

test('a read that was ordered without an offer holds the next file back too', () => {
  const { add, offered, run } = rig();
  const [a, b] = [add('a', 8), add('b', 8), add('c', 8)];
  run(100);
  b.ordered('read');
  a.ordered('follow');
  expect(offered).toEqual(['a']);
  b.remove();
  expect(offered).toEqual(['a', 'c']);
});

test('while nothing comes of its offers, a node offers one more file each second', () => {
  const { add, offered, run } = rig();
  for (const name of 'abc') add(name, 8);
  const counts = [100, 1000, 1000, 1000].map((durationMs) => {
    run(durationMs);
    return offered.length;
  });
  expect(counts).toEqual([1, 2, 3, 3]);
});

test('files that take little time to read are offered several at once', () => {
  const { add, offered, run } = rig();
  const [a] = [...'abcdefgh'].map((name) => add(name, 2));
  run(100);
  a.read(2);
  expect(offered).toEqual(['a', 'b', 'c']);
});

test('a node that is demoted in two files asks once to be demoted in each other, as soon as that has a plan', () => {
  const { add, demoted } = rig();
  const [a, b, c, d] = [...'abcd'].map((name) => add(name, 8));
  for (const file of [a, b, c]) file.ordered('follow');
  a.demoted();
  a.demoted();
  expect(demoted).toEqual([]);
  b.demoted();
  expect(demoted).toEqual(['c']);
  for (const file of [c, d]) file.ordered('read');
  expect(demoted).toEqual(['c', 'd']);
});

test('no job waits for another, and a small file is part of none', () => {
  const { add, offered, run } = rig();
  for (const name of ['a1', 'a2', 'b1', 'b2']) add(name, 8, name[0]);
  expect(add('small', 0.5).job).toBeUndefined();
  run(100);
  expect(offered.toSorted()).toEqual(['a1', 'b1']);
});

test('a job whose files have all gone offers nothing, and is forgotten', () => {
  const { add, offered, run } = rig();
  const gone = add('gone', 8);
  gone.remove();
  run(10_000);
  expect(offered).toEqual([]);
  expect(add('new', 8).job).not.toBe(gone.job);
});

test("a job's small files share their connections, also once some have ended, and a large one has its own", () => {
  const { add } = rig();
  const first = add('first', 20);
  expect(first.maxConnections()).toBe(16);
  const large = add('large', 2048);
  expect([first.maxConnections(), large.maxConnections()]).toEqual([8, 128]);
  for (const other of Array.from({ length: 11 }, (_, n) => add(`${n}`, 20))) other.remove();
  expect([first.maxConnections(), large.maxConnections()]).toEqual([1, 128]);
});
