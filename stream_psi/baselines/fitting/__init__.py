"""Choosing bins from data, and freezing a baseline."""
