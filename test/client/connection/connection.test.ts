import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { JSON_LINES } from '../../../src/api/socket-api.ts';
import { Connection } from '../../../src/client/connection/connection.ts';

const HEAD = `HTTP/1.1 200 OK\r\ncontent-type: ${JSON_LINES}\r\ntransfer-encoding: chunked\r\n\r\n`;
const TAIL = '\r\n0\r\n\r\n';

/** Connects to a server that sends the next of `replies` at each request. */
async function connectionTo(replies) {
  const dir = mkdtempSync(join(tmpdir(), 'dcache-'));
  const path = join(dir, 'socket');
  const server = createServer((socket) => socket.on('data', () => socket.write(replies.shift())));
  await once(server.listen(path), 'listening');
  const connection = new Connection(connect(path), path);
  onTestFinished(() => {
    connection.close();
    server.close();
    rmSync(dir, { recursive: true });
  });
  return connection;
}

test.each([...TAIL].map((_, index) => index))(
  'the end of one reply does not spoil the next call, if only %i bytes of it came in time',
  async (cut) => {
    const connection = await connectionTo([
      `${HEAD}8\r\n{"n":1}\n${TAIL.slice(0, cut)}`,
      `${TAIL.slice(cut)}${HEAD}8\r\n{"n":2}\n${TAIL}`,
    ]);
    expect(await connection.call('/v1/fetch', {}, {})).toEqual({ n: 1 });
    expect(await connection.call('/v1/lease', {}, {})).toEqual({ n: 2 });
  },
);

test.each(['HTTP/1.1 200 OK\r\n\r\n{}\n', 'hello\n'])(
  'a server that answers %j is not taken for an agent',
  async (reply) => {
    const connection = await connectionTo([reply]);
    await expect(connection.call('/v1/status', undefined, {})).rejects.toThrow('is not a dcache-p2p agent');
  },
);
