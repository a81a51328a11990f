import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: { include: ['test/servers/*.real.ts'], testTimeout: 120_000, hookTimeout: 60_000 },
});
