/** udpcast: the first node pipes its download into a multicast, and keeps a copy as it goes by. */
import { join } from 'node:path';
import { onOneCore } from '../rig/cpu.ts';
import { checkCopies } from '../rig/data.ts';
import type { Host } from '../rig/host.ts';
import { warmFreeMemory } from '../rig/memory.ts';
import type { LinkRate } from '../rig/network.ts';
import { CURL } from '../rig/origin.ts';
import { Child, OWN_PROCESSES } from '../rig/process.ts';
import { secondsSince } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import type { Outcome, Stage } from '../rig/stage.ts';
import { longOptions, type Tuning } from './tuning.ts';

/** The hosts have no broadcast address, so they meet at the group of all hosts on their link. */
const COMMON_OPTIONS = ['--interface', 'eth0', '--mcast-rdv-address', '224.0.0.1', '--nokbd', '--no-progress'];
/** A receiver would otherwise stay for half a second after it has the file. */
const RECEIVER_OPTIONS = ['--exit-wait', '0'];
/** The shell becomes the sender at once, so that its failure ends the pipeline. curl starts when a line arrives. */
const PIPELINE = `url=$1 copy=$2; shift 2; exec "$@" < <(read -r _ && ${CURL.join(' ')} "$url" | tee "$copy")`;
/** The most that udp-sender allows. */
const SLICE_PACKETS = 1024;

/** The fastest found: the largest slices, so that the sender seldom waits for answers, at a rate that fills no queue. */
function senderTuning(rate: LinkRate): Tuning {
  // The download's acknowledgements leave on the same link, and need room there.
  const shareOfLink = rate >= 100e6 ? 0.97 : 0.95;
  return {
    'full-duplex': true,
    'slice-size': SLICE_PACKETS,
    'min-slice-size': SLICE_PACKETS,
    'max-bitrate': Number.isFinite(rate) && Math.round(shareOfLink * rate),
  };
}

/** Starting the receivers and connecting them to the sender are not timed. */
export async function udpcastToEveryNode(scope: Scope, stage: Stage, overrides: Tuning): Promise<Outcome> {
  const [first, ...others] = stage.hosts as [Host, ...Host[]];
  const { url, bytesSent } = await stage.origin.publish(stage.file.path);
  const directory = await scope.directory();
  const pathOn = ({ address }: Host) => join(directory, address);

  const receivers = others.map(
    (host) =>
      new Child(scope, [...host.enter, 'udp-receiver', ...COMMON_OPTIONS, ...RECEIVER_OPTIONS, '--file', pathOn(host)]),
  );
  const tuning = { ...senderTuning(stage.shape.rate), ...overrides };
  const meeting = ['--min-receivers', `${others.length}`, '--rexmit-hello-interval', '200'];
  // udp-sender's threads share a queue without a lock. On two Arm cores it often ends with "Buffer overflow in produce".
  const send = [...(await onOneCore()), 'udp-sender', ...COMMON_OPTIONS, ...meeting, ...longOptions(tuning)];
  const pipeline = ['bash', '--norc', '-c', PIPELINE, 'pipeline', url, pathOn(first), ...send];
  const sender = new Child(scope, [...first.enter, ...OWN_PROCESSES, ...pipeline]);
  await sender.until('every udp-receiver to connect', async () => sender.stderr.includes('Starting transfer'));
  await warmFreeMemory(scope, stage, stage.hosts.length);

  const startMs = performance.now();
  sender.sendLine();
  const received = Promise.all(receivers.map((receiver) => receiver.output())).then(() => secondsSince(startMs));
  const [seconds] = await Promise.all([received, sender.output()]);
  await checkCopies(scope, stage.file, stage.hosts.map(pathOn));
  return { seconds, originBytes: await bytesSent() };
}
