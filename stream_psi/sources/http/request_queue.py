"""The hand-over of requests from the HTTP server's thread to the worker's."""

import threading
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_psi.formats.base import RejectionReason


class Receipt(NamedTuple):
    """The outcome of a request that is stored.

    Attributes:
        row_count: The rows that this request added. 0 for a duplicate or a skipped message.
        rejected_row_count: Its other rows, whose event times are invalid or out of range.
        is_duplicate: Whether a request with the same key was stored before.
    """

    row_count: int = 0
    rejected_row_count: int = 0
    is_duplicate: bool = False


class RequestError(Exception):
    """A request is refused with an HTTP `status`. The message is sent to the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class InvalidBodyError(RequestError):
    """A body cannot be passed to the decoder, and no retry would change that."""

    @property
    def reason(self) -> RejectionReason:
        """The reason under which the request is counted as rejected."""
        return "too_large" if self.status == 413 else "malformed"


@dataclass(slots=True, eq=False)
class IngestRequest:
    """One message that waits for its checkpoint.

    Attributes:
        payload: The decompressed body.
        headers: The headers, named as in Kafka.
        key: The hash of the idempotency key, if the request has one.
        received_ms: The event time of its rows, unless the monitor has a time field.
        error: Why the body is unreadable. The request is then only counted as rejected.
        outcome: Completed by the worker.
    """

    payload: bytes
    headers: list[tuple[str, bytes | str | None]]
    key: str | None
    received_ms: int
    error: InvalidBodyError | None = None
    outcome: Future[Receipt | RequestError] = field(default_factory=Future)


class RequestQueue:
    """The waiting requests of each monitor. It outlives a reload, so that none is dropped."""

    def __init__(self) -> None:
        self._monitors: Collection[str] = ()
        self._requests: dict[str, list[IngestRequest]] = {}
        self._changed = threading.Condition()
        self._is_interrupted = False

    def set_monitors(self, monitors: Collection[str]) -> None:
        """Accept requests for `monitors` only, and refuse those that wait for any other."""
        with self._changed:
            self._monitors = monitors
            for monitor in self._requests.keys() - monitors:
                self.put(monitor, self.take(monitor))

    def put(self, monitor: str, requests: list[IngestRequest], *, first: bool = False) -> None:
        """Queue `requests` after those that are waiting, or before them if `first`."""
        with self._changed:
            if monitor not in self._monitors:
                refuse_requests(requests, f"monitor {monitor} has stopped")
            elif requests:
                waiting = self._requests.setdefault(monitor, [])
                index = 0 if first else len(waiting)
                waiting[index:index] = requests
                self._changed.notify()

    def take(self, monitor: str) -> list[IngestRequest]:
        """Remove and return all waiting requests of `monitor`, oldest first."""
        with self._changed:
            return self._requests.pop(monitor, [])

    def has_requests(self, monitor: str) -> bool:
        """Return whether any request waits for `monitor`."""
        return monitor in self._requests

    def wait(self, timeout_s: float) -> list[str]:
        """Wait for a request or `interrupt`, and return the monitors that have requests."""
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self._is_interrupted, timeout_s)
            self._is_interrupted = False
            return list(self._requests)

    def interrupt(self) -> None:
        """End the current or the next `wait`."""
        with self._changed:
            self._is_interrupted = True
            self._changed.notify()


def refuse_requests(requests: Iterable[IngestRequest], cause: str) -> None:
    """Answer `requests` with 503, which tells a client to retry."""
    for request in requests:
        request.outcome.set_result(RequestError(503, f"{cause}; retry with the same key"))
