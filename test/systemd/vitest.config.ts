import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: { include: ['**/*.real.ts'], testTimeout: 90_000, hookTimeout: 60_000 },
});
