"""Wall-clock and monotonic time. The core takes time as an argument and never imports this."""

import time


def now_ms() -> int:
    """Return the milliseconds since the Unix epoch."""
    return time.time_ns() // 1_000_000


def monotonic_ms() -> int:
    """Return a time for measuring durations. All processes of one machine share its origin."""
    return time.monotonic_ns() // 1_000_000
