/** Validates a caller's input against a schema, and names the field that is wrong. */
import { distance } from 'fastest-levenshtein';
import * as v from 'valibot';
import { DcacheError } from './errors.ts';

/** The parts of a schema that lead to the fields inside it. */
interface Shape {
  readonly type: string;
  readonly entries?: Readonly<Record<string, Shape>>;
  readonly wrapped?: Shape;
  readonly item?: Shape;
  readonly value?: Shape;
}

/** `what` names the input, as in "bad request". */
export function checked<T>(schema: v.GenericSchema<unknown, T>, input: unknown, what: string): T {
  const parsed = v.safeParse(schema, input);
  if (parsed.success) return parsed.output;
  // A misspelt field also leaves the right one missing, but the misspelling is the more useful error.
  const unknown = parsed.issues.find(({ type, expected }) => type === 'strict_object' && expected === 'never');
  const issue = unknown ?? parsed.issues[0];
  const problem = unknown
    ? `there is no such option; the nearest is "${nearestField(schema, unknown)}"`
    : issue.message;
  throw new DcacheError('USAGE', [`bad ${what}`, v.getDotPath(issue), problem].filter(Boolean).join(': '));
}

/** The field may lack its unit, as `ttl` does, or belong further in, as `lease.ttlMs` does. */
function nearestField(schema: Shape, { path }: v.BaseIssue<unknown>): string | undefined {
  const keys = path?.map(({ key }) => String(key)) ?? [];
  const plain = (name: string) => name.toLowerCase().replace(/[_-]/g, '');
  const given = plain(keys.pop() ?? '');
  const cost = (field: string[]) => {
    const name = plain(field.at(-1) ?? '');
    const edits = distance(given, name);
    const sharesStart = name.startsWith(given) || given.startsWith(name);
    return (sharesStart ? Math.min(edits, 1) : edits) + (field.length - 1) / 2;
  };
  const fields = fieldsOf(keys.reduce<Shape | undefined>(childOf, schema));
  return fields.sort((a, b) => cost(a) - cost(b))[0]?.join('.');
}

function childOf(shape: Shape | undefined, key: string): Shape | undefined {
  return shape?.wrapped ? childOf(shape.wrapped, key) : (shape?.entries?.[key] ?? shape?.item ?? shape?.value);
}

/** Returns each field as the keys that lead to it. */
function fieldsOf(shape: Shape | undefined): string[][] {
  const inner = shape?.wrapped ?? shape?.item;
  if (inner) return fieldsOf(inner);
  return Object.entries(shape?.entries ?? {}).flatMap(([key, child]) => [
    [key],
    ...fieldsOf(child).map((rest) => [key, ...rest]),
  ]);
}
