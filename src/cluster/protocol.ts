/**
 * The rules by which agents of different releases share a cluster. Within one range of versions, a release may add types
 * of message and optional fields. An agent skips a type that it does not know, ignores such a field, and relays both.
 */
import * as v from 'valibot';
import { count } from './message-fields.ts';

/** `version` rises with a change that older agents cannot skip. `oldestVersion` is the first that this release still speaks. */
export const PROTOCOL = { version: 3, oldestVersion: 3 } as const;

/** The most data threads that an agent may have, and so the most lanes into which it splits a stripe. */
export const MAX_THREADS = 64;

/** These two fields open every connection on both ports, and no release may change them. */
const versionsSchema = v.object({ version: count, oldestVersion: v.optional(count) });

export class IncompatibleProtocol extends Error {}

/** Says why this agent cannot work with the sender of an opening message, if it cannot. */
export function incompatibilityOf(opening: unknown): IncompatibleProtocol | undefined {
  const { version, oldestVersion = version } = v.parse(versionsSchema, opening);
  if (version >= PROTOCOL.oldestVersion && oldestVersion <= PROTOCOL.version) return undefined;
  return new IncompatibleProtocol(`it speaks protocol version ${version}, and this agent ${PROTOCOL.version}`);
}

/** Why a message was skipped. A type that is unknown is no fault, since it may come from a later release. */
export type Skip = { readonly unknownType: string } | { readonly malformed: string };

type MessageSchema = v.ObjectEntries[string] & { readonly entries: { readonly type: { readonly literal: string } } };

/** Parses the given types of message. It finds a schema by its type, where `v.variant` would try each in turn. */
export class MessageParser<const Schema extends MessageSchema> {
  private readonly byType: Map<unknown, Schema>;

  constructor(schemas: readonly Schema[]) {
    this.byType = new Map(schemas.map((schema) => [schema.entries.type.literal, schema]));
  }

  knows(input: unknown): boolean {
    return this.byType.has(typeOf(input));
  }

  parse(input: unknown, skipped: (skip: Skip) => void): v.InferOutput<Schema> | undefined {
    const type = typeOf(input);
    const schema = this.byType.get(type);
    if (!schema)
      return void skipped(typeof type === 'string' ? { unknownType: type } : { malformed: 'it has no type' });
    const { success, output, issues } = v.safeParse(schema, input, { abortEarly: true });
    return success ? output : void skipped({ malformed: `${type}.${v.getDotPath(issues[0])}: ${issues[0].message}` });
  }
}

export function typeOf(message: unknown): unknown {
  return (message as { type?: unknown } | null | undefined)?.type;
}
