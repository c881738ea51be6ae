// Replaces @grafana/runtime, which needs a running Grafana. The escaping reads only this.
export const config = { featureToggles: {} };
