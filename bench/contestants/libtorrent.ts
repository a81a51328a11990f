/** libtorrent: the first node pulls the file from the origin, hashes it, and seeds it to the others. */
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { checkCopies, KiB, MiB } from '../rig/data.ts';
import { endpoint } from '../rig/host.ts';
import { warmFreeMemory } from '../rig/memory.ts';
import { Child } from '../rig/process.ts';
import { secondsSince } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { flushDisks, type Outcome, type Stage } from '../rig/stage.ts';
import { curlOnOneNode } from './curl.ts';
import type { Tuning } from './tuning.ts';

/** Debian's python3-libtorrent is installed for the system's Python only. */
const PEER = ['/usr/bin/python3', fileURLToPath(new URL('libtorrent_peer.py', import.meta.url))];

/**
 * A tuning has libtorrent's own settings by name, and four of the rig's: `piece_bytes`, `sequential`, `super_seeding`, and
 * `dials`, the number of nodes before it that each node connects to (all of them if left out).
 */
const COMMON_TUNING: Tuning = {
  sequential: true,
  super_seeding: false,
  tick_interval: 50,
  enable_outgoing_utp: false,
  enable_incoming_utp: false,
  out_enc_policy: 2, // No encryption.
  in_enc_policy: 2,
  unchoke_slots_limit: -1,
  connection_speed: 500,
  smooth_connects: false,
  min_reconnect_time: 1,
};

/** The fastest found for many nodes on limited links: a chain, since in a mesh the seed sends pieces twice. */
export const SWARM_TUNING: Tuning = { ...COMMON_TUNING, piece_bytes: 128 * KiB, dials: 1 };

/** The fastest found for two nodes on an unlimited link. */
export const PAIR_TUNING: Tuning = {
  ...COMMON_TUNING,
  piece_bytes: 4 * MiB,
  aio_threads: 1,
  hashing_threads: 1,
  tick_interval: 500,
  max_out_request_queue: 2000,
  max_allowed_in_request_queue: 4000,
  send_buffer_watermark: 8 * MiB,
  send_buffer_low_watermark: 2 * MiB,
  send_buffer_watermark_factor: 150,
  max_queued_disk_bytes: 32 * MiB,
};

export interface TorrentOutcome extends Outcome {
  /** The part of `seconds` from the first request to the last node's last piece. */
  swarmSeconds: number;
}

/** Starting the peers, handing them the torrent file and connecting them are not timed. */
export async function torrentToEveryNode(scope: Scope, stage: Stage, tuning: Tuning): Promise<TorrentOutcome> {
  const { dials = stage.hosts.length, ...settings } = tuning;
  const pull = await curlOnOneNode(scope, stage);
  await flushDisks(scope);

  const [pulledPath = ''] = pull.paths;
  const directory = await scope.directory();
  const nodes = stage.hosts.map((host, index) => {
    const role = index === 0 ? 'seed' : 'leech';
    const path = index === 0 ? pulledPath : join(directory, host.address, basename(pulledPath));
    const earlier = stage.hosts.slice(0, index).slice(-Number(dials)).map(endpoint);
    const args = [role, join(directory, 'torrent'), path, endpoint(host), JSON.stringify(settings), ...earlier];
    return { path, peer: new Child(scope, [...host.enter, ...PEER, ...args]) };
  });
  const peers = nodes.map((node) => node.peer);
  await Promise.all(peers.map((peer) => peer.nextLine()));

  const hashSeconds = await timeStep(peers.slice(0, 1));
  const leeches = peers.slice(1);
  await timeStep(leeches); // They load the torrent.
  await timeStep(leeches); // They connect.
  await warmFreeMemory(scope, stage, leeches.length);
  const swarmSeconds = await timeStep(leeches);

  const copies = nodes.slice(1).map((node) => node.path);
  await checkCopies(scope, stage.file, copies);
  return { seconds: pull.seconds + hashSeconds + swarmSeconds, swarmSeconds, originBytes: pull.originBytes };
}

/** Has the peers take their next step together, and gives the seconds until the last one is done. */
async function timeStep(peers: readonly Child[]): Promise<number> {
  const startMs = performance.now();
  for (const peer of peers) peer.sendLine();
  await Promise.all(peers.map((peer) => peer.nextLine()));
  return secondsSince(startMs);
}
