/** nginx as the origin, and the count of what it sent, from its own log. */
import { randomUUID } from 'node:crypto';
import { access, mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { endpoint, type Host } from './host.ts';
import type { LinkRate } from './network.ts';
import type { Origin, StartOrigin } from './origin.ts';
import { Child, OWN_PROCESSES } from './process.ts';
import type { Scope } from './scope.ts';

const PACED_LISTENER = fileURLToPath(new URL('paced_listener.py', import.meta.url));

/** nginx's own `limit_rate` would let the start of every reply, and so all of a short range, go at full speed. */
export function pacedNginx(connectionRate: LinkRate): StartOrigin {
  return (scope, host) => {
    const listener = ['python3', PACED_LISTENER, host.address, `${host.port}`, `${Math.round(connectionRate / 8)}`];
    // Without its master process, nginx crashes on an inherited socket.
    return startNginx(scope, { ...host, enter: [...host.enter, ...OWN_PROCESSES, ...listener] }, 'user root;');
  };
}

export async function startNginx(scope: Scope, host: Host, processes = 'master_process off;'): Promise<Origin> {
  const directory = await scope.directory();
  await writeFile(join(directory, 'nginx.conf'), configuration(host, processes));
  const nginx = new Child(scope, [...host.enter, 'nginx', '-p', directory, '-c', 'nginx.conf', '-e', 'stderr']);
  // nginx writes this file once it listens.
  await nginx.until('nginx to listen', () => access(join(directory, 'nginx.pid')).then(() => true));

  return {
    async publish(path) {
      const folder = randomUUID();
      await mkdir(join(directory, 'www', folder), { recursive: true });
      await symlink(path, join(directory, 'www', folder, basename(path)));
      return {
        url: `http://${endpoint(host)}/${folder}/${encodeURIComponent(basename(path))}`,
        // Body bytes of the requests that have ended.
        async bytesSent() {
          const lines = (await readFile(join(directory, 'access.log'), 'utf8')).split('\n');
          return lines
            .filter((line) => line.includes(folder))
            .reduce((sum, line) => sum + Number.parseInt(line, 10), 0);
        },
      };
    },
  };
}

function configuration(host: Host, processes: string): string {
  return `
    daemon off;
    ${processes}
    pid nginx.pid;
    events { worker_connections 1024; }
    http {
      log_format sent '$body_bytes_sent $uri';
      access_log access.log sent;
      sendfile on;
      server { listen ${endpoint(host)}; root www; }
    }`;
}
