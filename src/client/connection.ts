/** One connection to the agent. What it has fetched stays pinned until its next request or its end. */
import { request } from 'node:http';
import type { Socket } from 'node:net';
import { type Failure, JSON_LINES, type Progress } from '../model/api.ts';
import { DcacheError } from '../model/errors.ts';

/** The agent reports four times a second, so this much silence means that it is stuck or stopped. */
const MAX_SILENT_SECONDS = 20;

export interface CallOptions {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}

export class AgentGone extends DcacheError {
  constructor(path: string, cause?: unknown) {
    super('NO_AGENT', `the agent at ${path} went away`, { cause });
  }
}

export class Connection {
  constructor(
    private readonly socket: Socket,
    readonly path: string,
  ) {
    socket.on('error', () => {}); // A call reports it. Between calls, `requireOpen` does.
  }

  requireOpen(): void {
    if (this.socket.readyState !== 'open') throw new AgentGone(this.path);
  }

  call<Reply>(path: string, body: object | undefined, { signal, onProgress }: CallOptions): Promise<Reply> {
    let silentSeconds = 0;
    let watchdog: NodeJS.Timeout | undefined;
    return new Promise<Reply>((resolve, reject) => {
      const lost = (cause?: unknown) => reject(signal?.aborted ? signal.reason : new AgentGone(this.path, cause));
      // Counting ticks, so that a client that was itself suspended does not blame the agent.
      watchdog = setInterval(() => {
        if (++silentSeconds < MAX_SILENT_SECONDS) return;
        reject(new DcacheError('TIMEOUT', `the agent at ${this.path} has said nothing for ${silentSeconds} seconds`));
      }, 1000);

      const onLine = (line: string) => {
        const message: Partial<Failure> & { progress?: Progress } = JSON.parse(line);
        if (message.progress) onProgress?.(message.progress);
        else if (message.error) reject(new DcacheError(message.error.code, message.error.message));
        else resolve(message as Reply);
      };
      const headers = { accept: JSON_LINES, connection: 'keep-alive' };
      const options = { method: body ? 'POST' : 'GET', path, headers, signal, createConnection: () => this.socket };
      const outgoing = request(options, (response) => {
        let unfinished = '';
        response.setEncoding('utf8').on('error', lost).on('close', lost);
        response.on('data', (chunk: string) => {
          silentSeconds = 0;
          const lines = (unfinished + chunk).split('\n');
          unfinished = lines.pop() ?? '';
          try {
            lines.forEach(onLine);
          } catch (cause) {
            reject(new DcacheError('CONFIG', `what listens at ${this.path} is not a dcache-p2p agent`, { cause }));
          }
        });
      });
      outgoing.on('error', lost).end(body && JSON.stringify(body));
    }).finally(() => clearInterval(watchdog));
  }

  close(): void {
    this.socket.destroy();
  }
}
