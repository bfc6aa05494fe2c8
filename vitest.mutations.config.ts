import { defineConfig } from 'vitest/config';

export default defineConfig({ test: { include: ['test/mutations/*.test.ts'], maxConcurrency: 2 } });
