"""Column batches, and parsers for values, timestamps and durations."""
