/** Called after each call to a service. `error` is a short failure class, suitable as a metric label. */
export type CallObserver = (call: string, seconds: number, error?: string) => void;
