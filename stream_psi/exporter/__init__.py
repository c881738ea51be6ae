"""Prometheus metrics, rendered from snapshots of the store."""
