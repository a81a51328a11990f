import { defineConfig } from 'vitest/config';

/** Tests that need root, to be other users and to make mounts and networks. */
export default defineConfig({
  test: { include: ['test/root/*.root.ts'], testTimeout: 90_000, hookTimeout: 60_000, maxWorkers: 2 },
});
