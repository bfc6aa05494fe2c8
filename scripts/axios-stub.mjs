// What the Kusto SDK calls of axios, which is slow to load and would send no request:
// src/kusto/client replaces the SDK's POST, and seeds the cache that its one GET would fill.
export default {
  create: () => ({}),
  isAxiosError: () => false,
  CancelToken: { source: () => ({ cancel() {} }) },
};
