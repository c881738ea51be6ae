"""What a worker reports about one monitor, for the probes and the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

STARTING = "starting"


@dataclass(frozen=True, slots=True)
class Health:
    """The health of one monitor on one replica.

    Args:
        heartbeat_ms: The monotonic time of the loop's last iteration, also during an outage.
        error: Why the monitor is not counting, or None.
        broker_up: Whether the source's server answers, and serves the monitor's topic.
        store_up: Whether the store answers.
        lag: The number of records that are not yet counted, if that is known.
        is_isolated: Whether `error` is this monitor's own, and not shared with the others.
    """

    heartbeat_ms: int
    error: str | None = STARTING
    broker_up: bool = False
    store_up: bool = True
    lag: int | None = None
    is_isolated: bool = False


def merge_health(reports: Sequence[Health]) -> Health:
    """Combine the `reports` of several workers on one monitor. A shared error comes first."""
    worst = min(reports, key=lambda report: (report.error is None, report.is_isolated))
    return Health(
        heartbeat_ms=min(report.heartbeat_ms for report in reports),
        error=worst.error,
        broker_up=any(report.broker_up for report in reports),
        store_up=all(report.store_up for report in reports),
        lag=min((report.lag for report in reports if report.lag is not None), default=None),
        is_isolated=worst.is_isolated,
    )
