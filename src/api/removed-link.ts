/** Decides when a link counts as removed, so that its entry may be evicted. Agent and client must agree on this. */
import { hasCode } from './errors.ts';

/** Whether an error from `readlink` proves that no link is there. Any other, such as "permission denied", proves nothing. */
export function provesNoLink(error: unknown): boolean {
  return hasCode(error, 'ENOENT', 'ENOTDIR', 'EINVAL');
}
