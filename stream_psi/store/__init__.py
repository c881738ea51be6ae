"""Counts, cursors and reports in SQLite or PostgreSQL."""
