import { expect } from 'vitest';
import { pick } from '../../bench/rig/chance.ts';
import { DEATHS } from '../../bench/sim/scenario.ts';
import { claim, established } from '../scheduler/scenarios.ts';

/** Numbers the messages that each sender gives to `receiver`, and notes the order in which they come. */
function trafficTo(receiver) {
  const [sent, received] = [new Map(), new Map()];
  const note = (log, id, number) => log.set(id, [...(log.get(id) ?? []), number]);
  receiver.control.replicator.replicateInBackground = (key) => note(received, ...key.split('N'));
  const send = ({ self, control }) => {
    const number = `${sent.get(self.id)?.length ?? 0}`;
    note(sent, self.id, number);
    control.mesh.send(receiver.self, { type: 'replicate', key: `${self.id}N${number}` });
  };
  return { sent, received, send };
}

/** Collects the envelopes that `receiver` gets, and that had been sent before. */
function resentTo({ control: { mesh } }) {
  const [resent, receive] = [[], mesh.receive.bind(mesh)];
  mesh.receive = (from, message) => {
    if (message.isResent) resent.push(message);
    receive(from, message);
  };
  return resent;
}

claim('a whole cluster writes to one member, and nobody dials', (seed) => {
  const { cluster, world, agents } = established(seed, 100);
  const { sent, received, send } = trafficTo(agents[0]);
  const { dials } = world.counts;
  agents.forEach(send);
  cluster.run(200);
  expect(received).toEqual(sent);
  expect(world.counts.dials).toBe(dials);
  expect(Math.max(...agents.map(({ connections }) => connections.most))).toBeLessThan(20);
});

claim('messages come once and in order, while relays fail and links break', (seed) => {
  const { cluster, world, agents } = established(seed, 40, { jitterMs: 20 });
  const [receiver, ...senders] = agents.slice(0, 10);
  const { sent, received, send } = trafficTo(receiver);
  const resent = resentTo(receiver);
  for (let round = 0; round < 30; round++) {
    senders.forEach(send);
    cluster.run(30 * world.random());
    if (round % 2) pick(Object.values(DEATHS), world.random)(pick(agents.slice(10), world.random));
    else pick(agents, world.random).links.closeAll(false);
  }
  cluster.run(10_000);
  expect(resent.length).toBeGreaterThan(0);
  expect(received).toEqual(sent);
});

claim('a member that acks late because it is overloaded is not sent each message again', (seed) => {
  const { cluster, agents } = established(seed, 6);
  const [receiver, sender] = agents;
  const { sent, received, send } = trafficTo(receiver);
  const resent = resentTo(receiver);
  for (let round = 0; round < 20; round++) {
    receiver.loop.work(400);
    send(sender);
    cluster.run(600);
  }
  expect(received).toEqual(sent);
  expect(resent.length).toBeGreaterThan(0);
  expect(resent.length).toBeLessThan(5);
});

claim('far more messages than the window holds all come', (seed) => {
  const { cluster, agents } = established(seed, 12);
  const { sent, received, send } = trafficTo(agents[0]);
  for (let count = 0; count < 600; count++) send(agents[1]);
  cluster.run(2000);
  expect(received).toEqual(sent);
});

claim('a sender that is wrongly suspected before its ack comes has nothing delivered twice', (seed) => {
  const { cluster, agents } = established(seed, 6, { jitterMs: 0 });
  const { sent, received, send } = trafficTo(agents[0]);
  send(agents[1]);
  cluster.runUntil('the message', () => received.size > 0);
  expect(agents[0].control.mesh.suspect(agents[1].self)).toBe(true);
  cluster.run(5000);
  expect(received).toEqual(sent);
});
