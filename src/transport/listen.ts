/** Opens a TCP port, and says in an operator's terms why it cannot. */
import { once } from 'node:events';
import type { Server } from 'node:net';
import { DcacheError, hasCode, messageOf } from '../api/errors.ts';
import { type Address, formatAddress } from '../cluster/address.ts';

export async function listen<S extends Server>(
  server: S,
  address: Address,
  advice = 'An agent needs the port of --listen and the next one.',
): Promise<S> {
  try {
    await once(server.listen(address), 'listening');
    return server;
  } catch (cause) {
    const reason = hasCode(cause, 'EADDRINUSE') ? 'the port is already in use' : messageOf(cause);
    throw new DcacheError('CONFIG', `cannot listen on ${formatAddress(address)}: ${reason}. ${advice}`, { cause });
  }
}
