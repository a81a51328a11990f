/**
 * One host of a chain that does the least that a forwarder must: TLS 1.3 with a pre-shared key, a SHA-256 of each block,
 * and a write to a file. It shares no code with the agent, whose CPU time is compared with its own.
 *
 * usage: bare-tls-peer.ts source|forwarder|sink FILE SIZE_BYTES KEY_HEX PORT ADDRESS [PARENT_ADDRESS]
 *
 * It prints a line when it is ready, and a receiver prints another when it has the file. A line on the sink's standard
 * input starts the transfer. Each block travels behind its digest.
 */
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { openSync, readSync, writeSync } from 'node:fs';
import { connect, createServer, type TLSSocket } from 'node:tls';

const BLOCK_BYTES = 256 * 1024;
const DIGEST_BYTES = 32;
/** Enough to keep the child's socket full, and few enough to stay in the CPU's cache. */
const MAX_UNSENT_FRAMES = 4;
const TLS_OPTIONS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256' } as const;

const [role, path = '', size, key = '', port, address, parentAddress] = process.argv.slice(2);
const sizeBytes = Number(size);
const psk = Buffer.from(key, 'hex');
const file = openSync(path, role === 'source' ? 'r' : 'w');

function newFrame(): Buffer {
  return Buffer.allocUnsafeSlow(DIGEST_BYTES + BLOCK_BYTES);
}

function frameBytesAt(position: number): number {
  return DIGEST_BYTES + Math.min(BLOCK_BYTES, sizeBytes - position);
}

async function acceptChild(): Promise<TLSSocket> {
  const server = createServer({ ...TLS_OPTIONS, pskCallback: () => psk });
  await once(server.listen(Number(port), address), 'listening');
  console.log();
  const [child] = await once(server, 'secureConnection');
  return child;
}

async function sendFile(child: TLSSocket): Promise<void> {
  const frame = newFrame();
  for (let position = 0; position < sizeBytes; position += BLOCK_BYTES) {
    const end = frameBytesAt(position);
    const block = frame.subarray(DIGEST_BYTES, end);
    readSync(file, block, 0, block.length, position);
    hash('sha256', block, 'buffer').copy(frame);
    await new Promise((resolve) => child.write(frame.subarray(0, end), resolve));
  }
}

/** Decrypts straight into frames, each of which is used again once the child's socket has taken it. */
function receiveFile(child?: TLSSocket): void {
  const spareFrames: Buffer[] = [];
  let frame = newFrame();
  let [position, filledBytes, unsentFrames] = [0, 0, 0];

  const forward = (to: TLSSocket, full: Buffer) => {
    unsentFrames++;
    frame = spareFrames.pop() ?? newFrame();
    to.write(full.subarray(0, filledBytes), () => {
      spareFrames.push(full);
      if (--unsentFrames < MAX_UNSENT_FRAMES) parent.resume();
    });
  };
  const finishBlock = () => {
    const block = frame.subarray(DIGEST_BYTES, filledBytes);
    if (hash('sha256', block, 'buffer').compare(frame, 0, DIGEST_BYTES) !== 0)
      throw new Error(`the block at byte ${position} is damaged`);
    // A write that blocks costs less CPU than one that is handed to another thread.
    position += writeSync(file, block, 0, block.length, position);
    if (child) forward(child, frame);
    filledBytes = 0;
    if (position === sizeBytes) console.log();
  };
  const onread = {
    buffer: () => frame.subarray(filledBytes, frameBytesAt(position)),
    callback(lengthBytes: number) {
      filledBytes += lengthBytes;
      if (filledBytes === frameBytesAt(position)) finishBlock();
      return unsentFrames < MAX_UNSENT_FRAMES;
    },
  };
  const options = { ...TLS_OPTIONS, host: parentAddress, port: Number(port), onread };
  // The key proves who the parent is, and there is no certificate to check.
  const parent = connect({
    ...options,
    pskCallback: () => ({ identity: 'bare', psk }),
    checkServerIdentity: () => undefined,
  });
}

if (role === 'source') await sendFile(await acceptChild());
else if (role === 'forwarder') receiveFile(await acceptChild());
else {
  console.log();
  await once(process.stdin, 'data');
  receiveFile();
}
