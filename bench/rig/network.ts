/**
 * Hosts in network namespaces, joined by a bridge that has a namespace of its own. A zone has a bridge of its own, with
 * one link to the main one.
 *
 * The namespaces have no names. Each is held by a process, so runs cannot collide, and the kernel removes the
 * network even if the benchmark is killed outright.
 */
import { readFile } from 'node:fs/promises';
import type { Host, Zone } from './host.ts';
import { Child, run } from './process.ts';
import type { Scope } from './scope.ts';

const PORT = 7400;
/** The addresses of one /24. */
const MAX_HOSTS = 254;
/** Two of the kernel's 64 KiB offloaded packets: with less than one, tbf spends the CPU on cutting them up. */
const MIN_BURST_BYTES = 128 * 1024;
/** A fast link needs a bucket that outlasts a late timer. */
const BURST_SECONDS = 0.004;
/** The queue before each direction of a link. Packets that would wait longer are dropped. */
const QUEUE_MS = 50;
const DIE_WITH_PARENT = ['setpriv', '--pdeathsig', 'KILL'];

/** Bits a second in each direction. `Infinity` is an unlimited link. */
export type LinkRate = number;

export interface NetworkHost extends Host {
  /** Silently loses whatever this host sends to those, and to no others. */
  cutOffFrom(others: readonly Host[]): Promise<unknown>;
  setRate(rate: LinkRate): Promise<unknown>;
  /** With headers and repeats. */
  bytesOnWire(): Promise<number>;
}

/** The first host is in no zone, and the others are dealt out to the zones in turn. */
export async function createNetwork(
  scope: Scope,
  hostCount: number,
  rate: LinkRate,
  zoneCount = 0,
): Promise<NetworkHost[]> {
  if (process.getuid?.() !== 0) throw new Error('network namespaces need root');
  if (hostCount > MAX_HOSTS) throw new Error(`a network has at most ${MAX_HOSTS} hosts`);
  const bridge = await createNamespace(scope);
  await bridge.ip(['link add name switch up type bridge']);
  const zones = await Promise.all(Array.from({ length: zoneCount }, (_, index) => addZone(bridge, `zone${index}`)));

  const cards = Array.from({ length: hostCount }, (_, index) => ({
    bridgePort: `port${index}`,
    address: `10.74.0.${index + 1}`,
    mac: `02:00:00:00:00:${(index + 1).toString(16).padStart(2, '0')}`,
    zone: index > 0 ? zones[index % zoneCount] : undefined,
  }));
  const hosts: NetworkHost[] = [];
  for (const { bridgePort, address, mac, zone } of cards) {
    const host = await createNamespace(scope);
    await bridge.ip([
      `link add ${bridgePort} type veth peer name eth0 address ${mac} netns ${host.pid}`,
      `link set ${bridgePort} master ${zone?.name ?? 'switch'} up`,
    ]);
    // All namespaces share one table of learnt neighbours, which overflows at about 32 hosts.
    const neighbours = (lost: readonly Host[]) =>
      cards.map((card) => {
        // The bridge drops a frame that is addressed to its own sender.
        const target = lost.some((other) => other.address === card.address) ? mac : card.mac;
        return `neighbour replace ${card.address} lladdr ${target} dev eth0 nud permanent`;
      });
    const setRate = (rate: LinkRate) => Promise.all([host.limit('eth0', rate), bridge.limit(bridgePort, rate)]);
    await host.ip(['link set lo up', 'link set eth0 up', `address add ${address}/24 dev eth0`, ...neighbours([])]);
    if (Number.isFinite(rate)) await setRate(rate);
    hosts.push({
      address,
      port: PORT,
      enter: host.enter,
      zone,
      cutOffFrom: (others) => host.ip(neighbours(others)),
      setRate,
      bytesOnWire: () => bytesOnWire(host.pid),
    });
  }
  return hosts;
}

async function addZone(bridge: Namespace, name: string): Promise<Zone> {
  await bridge.ip([
    `link add name ${name} up type bridge`,
    `link add to-${name} type veth peer name from-${name}`,
    `link set to-${name} master switch up`,
    `link set from-${name} master ${name} up`,
  ]);
  return { name, bytesEntered: () => bytesOnWire(bridge.pid, `to-${name}`) };
}

/** Has a host on a limited link send each client at most `rate`, as an object store does. Its link keeps its own rate. */
export async function capClients(scope: Scope, server: Host, clients: readonly Host[], rate: LinkRate): Promise<void> {
  const burstBytes = burstBytesAt(rate);
  const queueBytes = burstBytes + Math.round(((rate / 8) * QUEUE_MS) / 1000);
  const bucket = `rate ${rate}bit burst ${burstBytes} cburst ${burstBytes} quantum ${MIN_BURST_BYTES / 2}`;
  const commands = clients.flatMap(({ address }, index) => [
    `class add dev eth0 parent 2: classid 2:${index + 1} htb ${bucket}`,
    `qdisc add dev eth0 parent 2:${index + 1} bfifo limit ${queueBytes}`,
    `filter add dev eth0 parent 2: protocol ip u32 match ip dst ${address}/32 flowid 2:${index + 1}`,
  ]);
  const script = ['qdisc add dev eth0 parent 1:1 handle 2: htb', ...commands, ''].join('\n');
  await run(scope, [...server.enter, 'tc', '-batch', '-'], script);
}

function burstBytesAt(rate: LinkRate): number {
  return Math.max(MIN_BURST_BYTES, Math.round((rate / 8) * BURST_SECONDS));
}

/** What the host on which the process runs has sent. */
export async function bytesOnWire(pid: number | undefined, device = 'eth0'): Promise<number> {
  // Eight counters of what was received come first.
  const sent = new RegExp(String.raw`${device}:(?:\s*\d+\s){8}\s*(\d+)`);
  return Number(sent.exec(await readFile(`/proc/${pid}/net/dev`, 'utf8'))?.[1]);
}

type Namespace = Awaited<ReturnType<typeof createNamespace>>;

async function createNamespace(scope: Scope) {
  const holder = new Child(scope, [...DIE_WITH_PARENT, 'unshare', '--net', 'sh', '-c', 'echo && exec cat']);
  await holder.nextLine();
  const enter = [...DIE_WITH_PARENT, 'nsenter', `--net=/proc/${holder.pid}/ns/net`];
  return {
    pid: holder.pid,
    enter,
    ip: (commands: string[]) => run(scope, [...enter, 'ip', '-batch', '-'], `${commands.join('\n')}\n`),
    /** Limits what leaves through `device`. */
    limit(device: string, rate: LinkRate) {
      const bucket = `rate ${rate}bit burst ${burstBytesAt(rate)} latency ${QUEUE_MS}ms`;
      const command = `tc qdisc replace dev ${device} root handle 1: tbf ${bucket}`;
      return run(scope, [...enter, ...command.split(' ')]);
    },
  };
}
