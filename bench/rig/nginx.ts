/** nginx as the origin, and the count of what it sent, from its own log. */
import { randomUUID } from 'node:crypto';
import { access, mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { endpoint, type Host } from './host.ts';
import { Child } from './process.ts';
import type { Scope } from './scope.ts';

export interface Published {
  url: string;
  /** Body bytes of all the requests for `url` that have ended. */
  bytesSent(): Promise<number>;
}

export interface Nginx {
  /** Serves a file under a URL that nobody has asked for yet. */
  publish(path: string): Promise<Published>;
}

export async function startNginx(scope: Scope, host: Host): Promise<Nginx> {
  const directory = await scope.directory();
  await writeFile(join(directory, 'nginx.conf'), configuration(host));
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

function configuration(host: Host): string {
  return `
    daemon off;
    master_process off;
    pid nginx.pid;
    events { worker_connections 1024; }
    http {
      log_format sent '$body_bytes_sent $uri';
      access_log access.log sent;
      sendfile on;
      server { listen ${endpoint(host)}; root www; }
    }`;
}
