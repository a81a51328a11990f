/** Options that make sense only together. It reads no file, so a unit for another machine can be checked too. */
import { DcacheError } from '../api/errors.ts';

interface Options {
  keyFile?: string;
  peers?: readonly string[];
  peersFile?: string;
  shareGroup?: string;
  allow?: readonly string[];
}

export function requireConsistent({ keyFile, peers = [], peersFile, shareGroup, allow = [] }: Options): void {
  const refuse = (problem: string) => new DcacheError('CONFIG', problem);
  if ((peers.length > 0 || peersFile) && !keyFile)
    throw refuse('an agent with --peers needs --key-file; make a key with "dcache-p2p keygen FILE"');
  if (allow.length > 0 && !shareGroup) throw refuse('--allow limits a shared agent, and needs --share-group');
  if (shareGroup && allow.length === 0)
    throw refuse('a shared agent reads with its own rights for everyone, so --share-group needs --allow');
}
