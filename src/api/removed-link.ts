/** When a link no longer holds its entry. Agent and client must judge alike. */
import { hasCode } from './errors.ts';

/** Whether an error from `readlink` proves that no link is there. Any other, such as "permission denied", proves nothing. */
export function provesNoLink(error: unknown): boolean {
  return hasCode(error, 'ENOENT', 'ENOTDIR', 'EINVAL');
}
