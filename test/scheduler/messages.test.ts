import fc from 'fast-check';
import { expect, test } from 'vitest';
import { postSchema } from '../../src/cluster/link-messages.ts';
import { decodeJson, encodeJson } from '../../src/cluster/messages.ts';

const peer = { id: 'id', host: 'host', port: 7400, zone: 'eu-1a' };
const content = { cid: 'bafy', sizeBytes: 1 };
const member = { ...peer, incarnation: 0, alive: true };
const MESSAGES = [
  { type: 'join', key: 'k', blocks: 0, reading: false, sizeBytes: 1 },
  { type: 'follow', key: 'k', parents: [peer, peer], leadsWave: true, content },
  { type: 'have', copies: [{ key: 'k', content, recount: 'loss' }] },
  {
    type: 'pace',
    key: 'k',
    edges: [{ parent: 'id', pace: { parentMs: 1.5, childMs: 1, isLimiting: true, isParentStalled: false } }],
  },
  { type: 'errand', ticket: '1', errand: { content, keys: ['k'], replica: 'now' } },
];
const SAMPLES = [
  { type: 'members', intent: 'swap', hasJoined: true, members: [member] },
  ...MESSAGES.map((message) => ({
    type: 'letter',
    body: { message, serial: 2, after: 1 },
    from: member,
    to: peer,
    got: 0,
  })),
];

const leavesOf = (value) => (value && typeof value === 'object' ? Object.values(value).flatMap(leavesOf) : [value]);

test.each(SAMPLES)('post %# survives the wire, less any field that it should not have', (message) => {
  expect(decodeJson(postSchema, encodeJson({ ...message, uri: 'http://secret' }))).toEqual(message);
});

test('whatever replaces a field, what is accepted is safe in a path, a terminal and a sum', () => {
  const hostile = fc.oneof(fc.jsonValue(), fc.constantFrom('../x', 'a\n', '\u001b[2J', 'x'.repeat(300), -1, 2 ** 53));
  let accepted = 0;
  fc.assert(
    fc.property(fc.constantFrom(...SAMPLES), fc.nat(30), hostile, (sample, place, value) => {
      let field = 0;
      const text = JSON.stringify(sample, (_name, old) => (field++ === place ? value : old));
      let message;
      try {
        message = decodeJson(postSchema, Buffer.from(text));
      } catch (error) {
        return error.name === 'ValiError';
      }
      accepted++;
      return leavesOf(message).every((leaf) => (typeof leaf === 'string' ? /^[\w.:-]{1,253}$/.test(leaf) : leaf >= 0));
    }),
    { seed: 1, numRuns: 2000 },
  );
  expect(accepted).toBeGreaterThan(100);
});

test('random bytes are no message', () => {
  fc.assert(
    fc.property(fc.uint8Array(), (bytes) => void expect(() => decodeJson(postSchema, bytes)).toThrow()),
    { seed: 1 },
  );
});
