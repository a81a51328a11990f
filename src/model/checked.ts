/** Holds what a caller has sent to its schema, and names the field that is wrong. */
import * as v from 'valibot';
import { DcacheError } from './errors.ts';

/** `what` names the input, as in "bad request". */
export function checked<T>(schema: v.GenericSchema<unknown, T>, input: unknown, what: string): T {
  const parsed = v.safeParse(schema, input);
  if (parsed.success) return parsed.output;
  const [issue] = parsed.issues;
  throw new DcacheError('USAGE', [`bad ${what}`, v.getDotPath(issue), issue.message].filter(Boolean).join(': '));
}
