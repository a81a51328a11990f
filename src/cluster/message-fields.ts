/** The fields that messages are made of, and how a message's schema is declared. */
import * as v from 'valibot';

export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const amount = v.pipe(v.number(), v.finite(), v.minValue(0));
/** A key, a CID or a peer's id. These reach paths and terminals, so they are letters and digits only. */
export const token = v.pipe(v.string(), v.regex(/^[\da-zA-Z]{1,100}$/));
export const host = v.pipe(v.string(), v.regex(/^[\w.:-]{1,253}$/));
export const port = v.pipe(count, v.minValue(1), v.maxValue(65_534));
export const peer = v.object({ id: token, host, port, zone: v.optional(v.pipe(host, v.maxLength(63))) });
/** A suspect is still alive: it has not answered a probe, and has some seconds to refute that. */
export const member = v.object({
  ...peer.entries,
  incarnation: count,
  alive: v.boolean(),
  isSuspect: v.optional(v.literal(true)),
});
export const contentSchema = v.object({ cid: token, sizeBytes: count });

export function message<const Type extends string, Entries extends v.ObjectEntries>(type: Type, entries: Entries) {
  return v.object({ type: v.literal(type), ...entries });
}

/** As `v.variant`, which would try each type in turn, and describe each miss. */
export function oneOf<const Options extends readonly ReturnType<typeof message<string, v.ObjectEntries>>[]>(
  options: Options,
) {
  const byType = new Map<unknown, Options[number]>(options.map((option) => [option.entries.type.literal, option]));
  const unknown = v.never('an unknown type of message');
  return v.lazy((input) => byType.get((input as { type?: unknown } | null)?.type) ?? unknown);
}
