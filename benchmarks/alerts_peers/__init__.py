"""The peers of the alert benchmark. Each module runs in its tool's own environment.

A module defines `Detector(values, times_ms, is_categorical, chunk_ms)` for one column's reference,
with wall-clock times and None for a null. `is_flagged(values)` applies the tool's default threshold
to one chunk. Where a tool's report is too slow for that, `is_flagged` calls the test behind it, and
`is_reported(values)` runs the report, so that the two can be compared.
"""

MIN_CHUNK_ROWS = 10
