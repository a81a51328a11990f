/** A shared agent cannot see into a user's closed directories, so that user's clients tell it which links are gone. */
import { readlinkSync, statSync } from 'node:fs';
import { provesNoLink } from '../../api/removed-link.ts';
import type { HiddenLink } from '../../api/socket-api.ts';
import { fileIdOf } from '../../os/file-id.ts';
import type { Call } from '../connection/session.ts';

/** Comes before the client's own request, which may need the room. */
export async function reportGoneLinks(call: Call, socketPath: string): Promise<void> {
  const uid = process.geteuid?.();
  if (statSync(socketPath, { throwIfNoEntry: false })?.uid === uid) return;
  const { links } = await call<{ links: HiddenLink[] }>('/v1/hidden-links', { uid });
  const gone = links.filter((link) => seesGate(link) && isGone(link));
  if (gone.length > 0) await call('/v1/gone-links', { links: gone });
}

function seesGate({ gate, gateId }: HiddenLink): boolean {
  try {
    return fileIdOf(statSync(gate, { bigint: true })) === gateId;
  } catch {
    return false;
  }
}

function isGone({ path, target }: HiddenLink): boolean {
  try {
    return readlinkSync(path) !== target;
  } catch (error) {
    return provesNoLink(error);
  }
}
