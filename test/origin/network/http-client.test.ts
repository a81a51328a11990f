import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { failure, HASTY, originsWith, readAll, serve, signal } from '../harness.ts';

const text = async (uri, env = {}) =>
  `${await readAll(await originsWith(env, { retryPolicy: HASTY }).probe(uri, signal))}`;

/** Returns the address of a server that answers whatever it is sent with these bytes. */
async function answering(bytes) {
  const server = createServer((socket) => socket.on('error', () => {}).once('data', () => socket.write(bytes)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `127.0.0.1:${server.address().port}`;
}

test('a server that has dropped many kept connections costs no retry', async () => {
  const used = new WeakSet();
  let [isDropping, dropped] = [false, 0];
  const uri = await serve(({ socket }, response) => {
    if (isDropping && used.has(socket)) return socket.destroy(void dropped++);
    if (!isDropping) used.add(socket);
    response.setHeader('content-length', 4).end('kept');
  });
  const origins = originsWith({}, { retryPolicy: HASTY });
  await Promise.all(Array.from({ length: 12 }, (_, index) => origins.probe(`${uri}/${index}`, signal)));
  isDropping = true;
  expect(`${await readAll(await origins.probe(uri, signal))}`).toBe('kept');
  expect(dropped).toBe(12);
});

test('a reply may have 60 KB of headers', async () => {
  const uri = await serve((_, response) => response.setHeader('content-security-policy', 'a'.repeat(60_000)).end('ok'));
  expect(await text(uri)).toBe('ok');
});

test.each([
  ['HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n', 'switched to another protocol'],
  ['SSH-2.0-OpenSSH\r\n', 'not valid HTTP'],
])('the reply %j fails at once, and says why', async (reply, why) => {
  expect(await failure(text(`http://${await answering(reply)}`), 'ORIGIN_DOWN')).toContain(why);
});

test('a SOCKS proxy that refuses the login says so', async () => {
  const HTTP_PROXY = `socks5://user:hush@${await answering(Buffer.from([5, 0xff]))}`;
  const message = await failure(text('http://origin.test', { HTTP_PROXY }), 'ORIGIN_DOWN');
  expect(message).toContain('authentication');
  expect(message).not.toContain('hush');
});
