/** Checks the options that need each other. It reads no file, so it can check another machine's unit too. */
import { DcacheError } from '../api/errors.ts';
import type { AgentOptions } from './agent-config.ts';

export function requireConsistent(options: Partial<AgentOptions>): void {
  const { keyFile, peers = [], peersFile, shareGroup, allow = [] } = options;
  const refuse = (problem: string) => new DcacheError('CONFIG', problem);
  if ((peers.length > 0 || peersFile) && !keyFile)
    throw refuse('an agent with --peers needs --key-file; make a key with "dcache-p2p keygen FILE"');
  if (allow.length > 0 && !shareGroup) throw refuse('--allow limits a shared agent, and needs --share-group');
  if (shareGroup && allow.length === 0)
    throw refuse('a shared agent reads with its own rights for everyone, so --share-group needs --allow');
}
