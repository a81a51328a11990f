import { expect, test } from 'vitest';
import * as rendezvous from '../../src/cluster/rendezvous.ts';

const members = Array.from({ length: 21 }, (_, index) =>
  rendezvous.hashPeer({ id: `node${index}`, host: 'host', port: 1 }),
);
const keys = Array.from({ length: 10_500 }, (_, index) => `k${index}`);

test.each([0, 1, 2])('every member holds an even share of the keys at rank %i', (rank) => {
  const holders = keys.map((key) => rendezvous.rank(key, members)[rank]);
  for (const member of members) {
    expect(Math.abs(holders.filter((holder) => holder === member.peer).length - 500)).toBeLessThan(80);
  }
});

test('a newcomer takes its share of the keys, and no other key moves', () => {
  const moved = keys.filter(
    (key) => rendezvous.topRanked(key, members) !== rendezvous.topRanked(key, members.slice(1)),
  );
  expect(new Set(moved.map((key) => rendezvous.topRanked(key, members)))).toEqual(new Set([members[0].peer]));
});

test('the order in which members were learnt does not matter', () => {
  for (const key of keys.slice(0, 100)) {
    const [first, second] = rendezvous.rank(key, members.toReversed());
    expect([
      rendezvous.topRanked(key, members),
      rendezvous.topRanked(key, members, rendezvous.hashPeer(first)),
    ]).toEqual([first, second]);
  }
});
