/** A connection to the agent, for one call at a time. The last fetch's entries stay pinned until it closes. */
import type { Socket } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { DcacheError, errorFrom } from '../../api/errors.ts';
import { type Failure, JSON_LINES, type Progress } from '../../api/socket-api.ts';

/** The agent reports four times a second, so this much silence means that it is stuck or stopped. */
const MAX_SILENT_SECONDS = 20;
/** The lines that follow a chunked reply's last message. A call ends at that message, so the next call may get them. */
const END_OF_CHUNKS = /^0?\r?$/;

export interface CallOptions {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}

export class AgentGone extends DcacheError {
  constructor(path: string) {
    super('NO_AGENT', `the agent at ${path} went away`);
  }
}

export class Connection {
  constructor(
    private readonly socket: Socket,
    readonly path: string,
  ) {
    socket.on('error', () => {}); // The close that follows is reported instead.
  }

  async requireOpen(): Promise<void> {
    // The first turn may end before the event loop has looked at the socket again.
    await setImmediate();
    await setImmediate();
    if (this.socket.readyState !== 'open') throw new AgentGone(this.path);
  }

  /**
   * This writes and parses HTTP itself, since loading node:http would slow every task's start. The agent sends each
   * message as one whole line of JSON, and no header or chunk size begins with a brace.
   */
  call<Reply>(path: string, body: object | undefined, { signal, onProgress }: CallOptions): Promise<Reply> {
    const { socket } = this;
    let stopListening = () => {};
    return new Promise<Reply>((resolve, reject) => {
      signal?.throwIfAborted();
      if (socket.destroyed) throw new AgentGone(this.path);
      let silentSeconds = 0;
      let unfinished = '';
      let hasBegun = false;
      let isAgent = false;
      const notAnAgent = () => new DcacheError('CONFIG', `what listens at ${this.path} is not a dcache-p2p agent`);
      const onLine = (line: string) => {
        hasBegun ||= !END_OF_CHUNKS.test(line);
        if (!hasBegun) return;
        if (line.toLowerCase() === `content-type: ${JSON_LINES}\r`) isAgent = true;
        if (!isAgent && (line === '\r' || !line.endsWith('\r'))) throw notAnAgent();
        if (!line.startsWith('{')) return;
        const message: Partial<Failure> & { progress?: Progress } = JSON.parse(line);
        if (message.progress) onProgress?.(message.progress);
        else if (message.error) reject(errorFrom(message.error));
        else resolve(message as Reply);
      };
      const onData = (text: string) => {
        silentSeconds = 0;
        const lines = text.split('\n');
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop() ?? '';
        try {
          lines.forEach(onLine);
        } catch (error) {
          reject(error);
        }
      };
      const onClose = () => reject(new AgentGone(this.path));
      const onAbort = () => reject(signal?.reason);
      // This counts ticks and not time, so that a client that was itself suspended does not blame the agent.
      const watchdog = setInterval(() => {
        if (++silentSeconds < MAX_SILENT_SECONDS) return;
        reject(new DcacheError('TIMEOUT', `the agent at ${this.path} has said nothing for ${silentSeconds} seconds`));
      }, 1000);

      signal?.addEventListener('abort', onAbort);
      socket.setEncoding('utf8').on('data', onData).on('close', onClose).write(httpRequest(path, body));
      stopListening = () => {
        clearInterval(watchdog);
        signal?.removeEventListener('abort', onAbort);
        socket.off('data', onData).off('close', onClose);
      };
    }).finally(() => stopListening());
  }

  close(): void {
    this.socket.destroy();
  }
}

function httpRequest(path: string, body: object | undefined): string {
  const json = body ? JSON.stringify(body) : '';
  const headers = ['host: agent', `accept: ${JSON_LINES}`, `content-length: ${Buffer.byteLength(json)}`];
  return [`${body ? 'POST' : 'GET'} ${path} HTTP/1.1`, ...headers, '', json].join('\r\n');
}
