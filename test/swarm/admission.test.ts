import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Admission, LIMITS } from '../../src/swarm/admission.ts';

const never = new AbortController().signal;

function rig(limits = { all: 3, task: 2, now: 2, later: 1 }) {
  const admission = new Admission(limits);
  const running = new Map();
  const enter = (key, priority, signal = never, job = undefined) =>
    admission.enter(key, priority, signal, () => new Promise((end) => running.set(key, end)), job);
  const end = async (key) => {
    running.get(key)();
    running.delete(key);
    await setImmediate();
  };
  return { admission, enter, end, keys: () => [...running.keys()] };
}

test('transfers are bounded together and by kind, and a free place goes to a task first', async () => {
  const { enter, end, keys } = rig();
  for (const key of ['later1', 'later2', 'now1', 'now2', 'now3', 'task1', 'task2', 'task3'])
    enter(key, key.slice(0, -1));
  expect(keys()).toEqual(['later1', 'now1', 'now2']);
  for (const key of ['later1', 'now1', 'now2']) await end(key);
  expect(keys()).toEqual(['task1', 'task2', 'now3']);
});

test('a task that wants a waiting replica has it admitted as its own, once', async () => {
  const { enter, keys } = rig();
  enter('a', 'later');
  await Promise.all([enter('b', 'later'), enter('b', 'task')]);
  expect(keys()).toEqual(['a', 'b']);
});

test('a caller that gives up starts nothing, and a start that fails takes no place', async () => {
  const { admission, enter, end, keys } = rig();
  const leaving = new AbortController();
  enter('a', 'later');
  const gone = enter('b', 'later', leaving.signal);
  const failing = admission.enter('c', 'later', never, () => {
    throw new Error('stopping');
  });
  enter('d', 'later');
  leaving.abort(new Error('gone'));
  await Promise.all([expect(gone).rejects.toThrow('gone'), expect(failing).rejects.toThrow('stopping'), end('a')]);
  expect(keys()).toEqual(['d']);
});

test('one job leaves places for others, and its next file starts when one of its own ends', async () => {
  const { enter, end, keys } = rig(LIMITS.large);
  const ownSignal = () => new AbortController().signal;
  for (let shard = 0; shard < 30; shard++) enter(`shard${shard}`, 'task', ownSignal(), 'model');
  enter('other', 'task', never, 'another');
  enter('single', 'task');
  expect(keys().slice(15)).toEqual(['shard15', 'other', 'single']);
  await end('other');
  expect(keys()).not.toContain('shard16');
  await end('shard0');
  expect(keys().slice(-2)).toEqual(['single', 'shard16']);
});
