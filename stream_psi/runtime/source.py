"""The interface between the checkpoint loop and anything that delivers rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from stream_psi.runtime.task import MonitorTask, PendingCheckpoint
from stream_psi.store.checkpoint import Checkpoint

__all__ = [
    "MonitorUnavailableError",
    "PendingCheckpoint",
    "Source",
    "SourceStatus",
    "SourceUnavailableError",
]


class SourceUnavailableError(Exception):
    """The source cannot serve any of its monitors. The message is safe to log."""


class MonitorUnavailableError(Exception):
    """The source cannot serve one monitor, as when its topic is absent. The message is logged."""


class SourceStatus(NamedTuple):
    """What a source knows of one monitor after a checkpoint.

    Args:
        lag: The number of records that are not yet counted, if that is known.
        error: Why the monitor cannot count all of its records, or None.
    """

    lag: int | None = None
    error: str | None = None


class Source(ABC):
    """Delivers rows to one or more monitors, and owns their uncommitted counts.

    A `Worker` calls every method on its own thread. `SourceUnavailableError`,
    `StoreUnavailableError` and `InputError` concern every task: the worker closes the source and
    opens it again. Any other exception from `prepare_checkpoint` concerns that task alone.
    """

    def open(self, checkpoint_all: Callable[[], None]) -> None:
        """Connect, at the start and after each outage.

        Args:
            checkpoint_all: Checkpoints every task at once. It may be called from `poll`.
        """
        return

    @abstractmethod
    def poll(self, timeout_s: float) -> Collection[MonitorTask]:
        """Count or wait for at most `timeout_s`, and return the tasks to checkpoint at once.

        Raises:
            OffsetConflictError: The source must be reopened at the stored offsets.
        """

    def has_uncommitted_records(self, task: MonitorTask) -> bool:
        """Return False if `task` is idle, so that it can be checkpointed less often."""
        return True

    def refresh_progress(self, tasks: Collection[MonitorTask]) -> None:
        """Fetch what the checkpoints of `tasks` have in common, such as a topic's end offsets."""
        return

    @abstractmethod
    def prepare_checkpoint(self, task: MonitorTask) -> PendingCheckpoint:
        """Return what `task` has counted since its last checkpoint."""

    @abstractmethod
    def notify_checkpoint_complete(self, task: MonitorTask, checkpoint: Checkpoint) -> SourceStatus:
        """Release or acknowledge the records of `task` that `checkpoint` has committed."""

    def notify_checkpoint_aborted(self, task: MonitorTask, error: Exception) -> None:
        """Recover from `error` in preparing or committing a checkpoint of `task`.

        After `StoreUnavailableError` it is unknown whether the transaction was committed.
        """
        return

    def is_connected(self) -> bool:
        """Return whether reading has worked since `open`. Until then an outage is not over."""
        return True

    def has_topic(self, task: MonitorTask) -> bool:
        """Return False if the server answered that the topic of `task` is absent or denied."""
        return True

    def is_reachable(self) -> bool:
        """Probe the source's server. Called while the store is unavailable, for `broker_up`."""
        return True

    def close(self) -> None:
        """Disconnect, after each outage and at the end. Also called if `open` has failed."""
        return
