import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Listing } from '../../../src/origin/directory/listing.ts';
import { MAX_ENTRIES } from '../../../src/origin/failures.ts';

test('whatever an origin lists, each accepted path stays inside and comes after its parent directory', () => {
  const path = fc.array(fc.constantFrom('a', 'b', 'a-', 'a.b', '...', '..', '.', '', '\0'), { maxLength: 3 });
  const entry = fc.record({ type: fc.constantFrom('directory', 'symlink'), path: path.map((p) => p.join('/')) });
  let accepted = 0;
  const property = fc.property(fc.array(entry, { maxLength: 3 }), (entries) => {
    const listing = new Listing('x');
    try {
      for (const each of entries) listing.add(each);
    } catch (error) {
      return void expect(error.code).toBe('USAGE');
    }
    const directories = new Set(['']);
    for (const { type, path } of listing.sorted()) {
      const segments = path.split('/');
      expect(['', '.', '..', '\0']).not.toContain(segments.pop());
      expect(directories).toContain(segments.join('/'));
      if (type === 'directory') directories.add(path);
      accepted++;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
  expect(accepted).toBeGreaterThan(100);
});

test('an endless listing stops at the limit', async () => {
  let listed = 0;
  const walk = new Listing('x').walk(async (prefix) =>
    Array.from({ length: 1000 }, () => ({ type: 'directory', path: `${prefix}${listed++}` })),
  );
  await expect(walk).rejects.toThrow('pack it as an archive');
  expect(listed).toBeLessThan(1.1 * MAX_ENTRIES);
});
