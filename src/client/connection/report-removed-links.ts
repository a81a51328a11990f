/** A shared agent cannot see into a user's private directories, so that user's clients tell it which links are gone. */
import { readlinkSync, statSync } from 'node:fs';
import { provesNoLink } from '../../api/removed-link.ts';
import type { HiddenLink } from '../../api/socket-api.ts';
import { fileIdOf } from '../../os/file-id.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import type { Call } from './session.ts';

/** This precedes the client's own request, which may need the room that it frees. */
export async function reportRemovedLinks(call: Call, socketPath: string): Promise<void> {
  const uid = process.geteuid?.();
  if (statSync(socketPath, { throwIfNoEntry: false })?.uid === uid) return;
  const { links } = await call<{ links: HiddenLink[] }>('/v1/hidden-links', { uid });
  const gone = links.filter((link) => seesSameDirectory(link) && isGone(link));
  if (gone.length > 0) await call('/v1/gone-links', { links: gone });
}

function seesSameDirectory({ gate, gateId }: HiddenLink): boolean {
  return ignoreErrors(() => fileIdOf(statSync(gate, { bigint: true }))) === gateId;
}

function isGone({ path, target }: HiddenLink): boolean {
  try {
    return readlinkSync(path) !== target;
  } catch (error) {
    return provesNoLink(error);
  }
}
