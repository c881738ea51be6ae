"""Metrics, the API and the status UI. Everything here only reads the store."""
