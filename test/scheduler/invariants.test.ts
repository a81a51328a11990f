/** Each case makes an agent misbehave, and shows that the simulator's check of that invariant ends the run. */
import { expect, test } from 'vitest';
import { simFile } from '../../bench/sim/cluster.ts';
import { midTransfer } from './scenarios.ts';

const file = simFile(200);
const { key, content } = file;
const transferOf = (agent) => agent.downloads.get(key).transfer;

test.each([
  ["a node reads the origin only on a coordinator's order", ({ child }) => transferOf(child).read()],
  ['without faults, a key has one reader at a time', ({ order, child }) => order(child, { type: 'read' })],
  [
    'a plan has no cycle',
    ({ order, reader, child }) =>
      order(reader, { type: 'follow', parents: [child.self, child.self], run: 1, leadsCohort: true }),
  ],
  ['only a whole file is published', ({ child }) => transferOf(child).handle({ type: 'complete', content })],
  [
    'a transfer succeeds only if the file is in the cache',
    ({ child }) => child.downloads.get(key).send({ type: 'close' }),
  ],
  [
    'each block has one source at a time',
    ({ reader, child }) =>
      child.downloads.get(key).send({ type: 'subscribe', id: 99, parent: reader.self, stripe: 0, step: 1 }),
  ],
  ['a node announces only what it has', ({ child }) => child.control.announcer.addNow({ key, content }, child.self)],
  [
    'a promised copy is given up only if another node keeps one',
    ({ child: { locks } }) => {
      locks.add(content.cid, { id: 'job', expiresAtMs: 1e9, copies: 1 });
      locks.removeAllOn(content.cid);
    },
  ],
])('the simulator notices a breach of "%s"', (invariant, misbehave) => {
  const { cluster, agents } = midTransfer(1, 6, file);
  const reader = agents.find((agent) => transferOf(agent).isReading);
  const child = agents.find((agent) => agent !== reader);
  const coordinator = agents.find(({ self }) => self.id === reader.control.mesh.coordinatorOf(key).id);
  const order = (to, message) => coordinator.control.env.send(to.self, { key, ...message });
  expect(() => {
    misbehave({ reader, child, order });
    cluster.run(100);
  }).toThrow(invariant);
});
