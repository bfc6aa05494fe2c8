import { defineConfig } from 'vitest/config';

// These tests build the image, the executable and the npm package, and install the chart. That is too slow for `npm test`.
export default defineConfig({
  test: { include: ['test/release/*.test.ts'], testTimeout: 180_000, hookTimeout: 900_000 },
});
