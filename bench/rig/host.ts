/** What a host is to the rest of the rig, and the kind that needs no privileges: ports on loopback. */
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';

/** Below the kernel's ephemeral range, so that no outgoing connection takes a port before its agent binds it. */
const PORTS = { first: 10_000, last: 32_000 };
const MAX_PORT_ATTEMPTS = 1000;

export interface Host {
  address: string;
  /** This port and the next are free for the host's server. */
  port: number;
  /** Put before a command to run it on this host. The command keeps the process id. */
  enter: readonly string[];
  zone?: Zone;
  /** The `--threads` of an agent on this host, where that is not the agent's default. */
  threads?: number;
}

export interface Zone {
  name: string;
  /** All that its one link to the outside has brought in, with headers and repeats. */
  bytesEntered(): Promise<number>;
}

export function endpoint(host: Host): string {
  return `${host.address}:${host.port}`;
}

export async function loopbackHosts(count: number): Promise<Host[]> {
  const ports = new Set<number>();
  for (let attempt = 0; ports.size < count; attempt++) {
    if (attempt === MAX_PORT_ATTEMPTS) throw new Error(`found no ${count} free pairs of ports on loopback`);
    const port = 2 * randomInt(PORTS.first / 2, PORTS.last / 2);
    if ((await isFree(port)) && (await isFree(port + 1))) ports.add(port);
  }
  return [...ports].map((port) => ({ address: '127.0.0.1', port, enter: [] }));
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer();
  try {
    await once(server.listen(port, '127.0.0.1'), 'listening');
  } catch {
    return false;
  }
  await once(server.close(), 'close');
  return true;
}
