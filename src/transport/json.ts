/** Both ports carry JSON, which is checked against a schema before any of it is used. */
import * as v from 'valibot';

export function decodeJson<Schema extends v.GenericSchema>(schema: Schema, bytes: Uint8Array): v.InferOutput<Schema> {
  return v.parse(schema, JSON.parse(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString()));
}

export function encodeJson(value: object): Buffer {
  return Buffer.from(JSON.stringify(value));
}
