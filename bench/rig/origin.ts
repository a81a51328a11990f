/** What an origin is to the contestants, whichever server it runs. */
import { pathToFileURL } from 'node:url';
import type { Host } from './host.ts';
import type { Scope } from './scope.ts';

export interface Published {
  /** For curl. */
  url: string;
  /** For dcache-p2p, where that is not `url`. */
  uri?: string;
  /** By the origin's own count. */
  bytesSent(): Promise<number>;
}

export interface Origin {
  /** What an agent needs in its environment to read from here. */
  env?: NodeJS.ProcessEnv;
  /** Serves a file under a name that nobody has asked for yet. */
  publish(path: string): Promise<Published>;
}

export type StartOrigin = (scope: Scope, host: Host) => Promise<Origin>;

/** A file where it lies. Nothing counts what is read of it. */
export const localDisk: StartOrigin = async () => ({
  publish: async (path) => ({ url: pathToFileURL(path).href, bytesSent: async () => Number.NaN }),
});

export const CURL = ['curl', '--disable', '--fail', '--silent', '--show-error', '--location'];
