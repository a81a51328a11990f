import fc from 'fast-check';
import { expect, test } from 'vitest';
import { linkMessages } from '../../src/cluster/link-messages.ts';
import { schedulerMessages } from '../../src/scheduler/scheduler-messages.ts';

const peer = { id: 'id', host: 'host', port: 7400, zone: 'eu-1a' };
const content = { cid: 'bafy', sizeBytes: 1 };
const member = { ...peer, incarnation: 0, alive: true };
const MESSAGES = [
  { type: 'join', key: 'k', blocks: 0, reading: false, sizeBytes: 1, busy: true, jobFiles: 2 },
  { type: 'offer', key: 'k', jobFiles: 2 },
  { type: 'follow', key: 'k', parents: [peer, peer], run: 8, leadsCohort: true, content },
  { type: 'have', copies: [{ key: 'k', content, checkReplicas: 'loss' }] },
  {
    type: 'latency',
    key: 'k',
    edges: [{ parent: 'id', latency: { parentMs: 1.5, childMs: 1, isLimiting: true, isParentStalled: false } }],
  },
  { type: 'take', requestId: 1, file: { content, keys: ['k'], replica: 'now' } },
];
const LIST = { type: 'members', intent: 'sync', hasJoined: true, members: [member] };
const inEnvelope = (message) => ({
  type: 'envelope',
  body: { message, serial: 2, after: 1 },
  from: member,
  to: peer,
  ack: 0,
});

/** What an agent acts on when this comes over a link. */
function parse(input) {
  const outer = linkMessages.parse(input, () => {});
  if (!outer?.body) return outer;
  const message = schedulerMessages.parse(outer.body.message, () => {});
  return message && { ...outer, body: { ...outer.body, message } };
}

const leavesOf = (value) => (value && typeof value === 'object' ? Object.values(value).flatMap(leavesOf) : [value]);

test.each(MESSAGES)('a $type survives the wire, less any field that it should not have', (message) => {
  expect(parse(inEnvelope({ ...message, uri: 'http://secret' }))).toEqual(inEnvelope(message));
});

test('a member list survives the wire, less any field that it should not have', () => {
  expect(parse({ ...LIST, uri: 'http://secret', members: [{ ...member, uri: 'http://secret' }] })).toEqual(LIST);
});

test('whatever replaces a field, what is accepted is safe in a path, a terminal and a sum', () => {
  const hostile = fc.oneof(fc.jsonValue(), fc.constantFrom('../x', 'a\n', '\u001b[2J', 'x'.repeat(300), -1, 2 ** 53));
  let accepted = 0;
  fc.assert(
    fc.property(fc.constantFrom(LIST, ...MESSAGES.map(inEnvelope)), fc.nat(30), hostile, (sample, place, value) => {
      let field = 0;
      const message = parse(JSON.parse(JSON.stringify(sample, (_name, old) => (field++ === place ? value : old))));
      if (!message) return true;
      accepted++;
      return leavesOf(message).every((leaf) => (typeof leaf === 'string' ? /^[\w.:-]{1,253}$/.test(leaf) : leaf >= 0));
    }),
    { seed: 1, numRuns: 2000 },
  );
  expect(accepted).toBeGreaterThan(100);
});

test('random values are no message', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => parse(value) === undefined),
    { seed: 1 },
  );
});

test("an error code that only a later release knows is read as a peer's failure", () => {
  const { body } = parse(inEnvelope({ type: 'abort', key: 'k', code: 'NEW' }));
  expect(body.message.code).toBe('PEER_FAILED');
});
