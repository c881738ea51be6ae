"""Stateful stream processing without I/O. `window_operator` runs one checkpoint's step."""
