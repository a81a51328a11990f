/** The shape of each request on the socket. */
import { isAbsolute } from 'node:path';
import * as v from 'valibot';
import { LOCK_ID } from '../../api/lock-file.ts';
import { KINDS } from '../../api/resource.ts';
import { LEASE_NAME } from '../../api/socket-api.ts';

const MAX_LOCK_TTL_MS = 36_525 * 86_400_000;

const duration = v.pipe(v.number(), v.finite(), v.minValue(0));
const leaseName = v.pipe(v.string(), v.regex(LEASE_NAME, 'expected 1 to 255 printable characters'));
const lockId = v.pipe(v.string(), v.regex(LOCK_ID, "expected a lock's 16 hex digits"));
const lease = { name: leaseName, ttlMs: v.optional(duration) };

const resources = {
  resources: v.array(
    v.strictObject(
      {
        uri: v.pipe(
          v.string('expected a URI'),
          v.excludes('#', 'expected no fragment; use the fields name and sha256'),
        ),
        name: v.string(),
        kind: v.optional(v.picklist(KINDS), 'file'),
        sha256: v.optional(v.pipe(v.string(), v.toLowerCase(), v.regex(/^[\da-f]{64}$/, 'expected 64 hex digits'))),
        version: v.optional(v.string()),
        cid: v.optional(v.string()),
        sizeBytes: v.optional(v.pipe(v.number(), v.safeInteger(), v.minValue(0))),
        directory: v.optional(v.boolean()),
        redacted: v.optional(v.boolean()),
      },
      'expected an object with a uri and a name',
    ),
    'expected a list',
  ),
  settings: v.optional(v.record(v.string(), v.string('expected text'), 'expected an object')),
  maxAgeMs: v.optional(duration),
};

export const fetchRequest = v.strictObject({
  ...resources,
  dir: v.optional(v.pipe(v.string(), v.check(isAbsolute, 'expected an absolute path'))),
  dirId: v.optional(v.string()),
  subdirs: v.optional(v.record(v.string(), v.strictObject({ path: v.string(), id: v.string() }))),
  uid: v.optional(v.number()),
  lease: v.optional(v.strictObject(lease)),
  retryMs: v.optional(duration),
  leasesLater: v.optional(v.boolean()),
  process: v.optional(v.strictObject({ pid: v.pipe(v.number(), v.safeInteger()), start: v.string() })),
});

export const lockRequest = v.strictObject({
  ...resources,
  read: v.optional(v.boolean()),
  ttlMs: v.optional(v.pipe(duration, v.maxValue(MAX_LOCK_TTL_MS, 'expected at most 100 years'))),
  minCopies: v.optional(v.pipe(v.number(), v.safeInteger(), v.minValue(1))),
  id: v.optional(lockId),
});

export const warmRequest = v.strictObject({ ...resources, nodes: v.optional(v.array(v.string())) });
export const leaseRequest = v.strictObject({ ...lease, cids: v.array(v.string()) });
export const hiddenLinksRequest = v.strictObject({ uid: v.number() });
export const goneLinksRequest = v.strictObject({
  links: v.array(v.object({ path: v.string(), target: v.string(), ticket: v.string() })),
});
export const doctorRequest = v.strictObject({ settings: resources.settings });
export const releaseRequest = v.pipe(
  v.strictObject({
    lease: v.optional(leaseName),
    // A whole lock file may be sent.
    lock: v.optional(v.object({ id: v.optional(lockId), expiresAt: v.optional(v.pipe(v.string(), v.isoTimestamp())) })),
  }),
  v.check(({ lease, lock }) => (lease === undefined) !== (lock === undefined), 'expected either a lease or a lock'),
);
export const purgeRequest = v.strictObject({ uris: v.optional(v.array(v.string()), []) });
export const verifyRequest = v.strictObject({ repair: v.optional(v.boolean(), false) });
