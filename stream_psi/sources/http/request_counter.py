"""Decoding and counting the requests of one monitor, one checkpoint at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_psi import clock
from stream_psi.config import MonitorConfig
from stream_psi.data.batch import BoolArray
from stream_psi.formats import DecodedRecords, Payloads, RecordDecoder
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.http.request_queue import IngestRequest, Receipt, RequestError
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.state import StreamState

_TIME_ERRORS = {
    "bad_time": "absent or not a time",
    "future": "over an hour ahead of the clock",
    "expired": "older than store.retention allows",
}


@dataclass(slots=True)
class CountedRequests:
    """What one checkpoint stores, and what to answer once it has.

    Attributes:
        aggregate: The counts.
        outcomes: The answer to each request that was counted or recognized as a duplicate.
        new_keys: The keys to store. An invalid request's is left out, so it can be corrected.
    """

    aggregate: LocalAggregate
    outcomes: dict[IngestRequest, Receipt | RequestError] = field(default_factory=dict)
    new_keys: set[str] = field(default_factory=set)


class RequestCounter:
    """Counts requests as the Kafka source counts messages.

    Args:
        task: The monitor.
        monitor: Its config.

    Attributes:
        state: The stream's state at the last checkpoint.

    Raises:
        InputError: The monitor's decoder cannot be built.
    """

    def __init__(self, task: MonitorTask, monitor: MonitorConfig) -> None:
        self.state = StreamState()
        self._task = task
        segmentation = task.spec.baseline.segmentation
        self._decoder = RecordDecoder(
            monitor,
            task.spec.input_schema,
            segment_column=segmentation.column if segmentation else None,
        )
        self._aggregator = LocalAggregator(task.spec)

    def count_requests(
        self, requests: list[IngestRequest], stored_keys: set[str]
    ) -> CountedRequests:
        """Count as many of `requests` as fit one checkpoint. The others get no outcome.

        Args:
            requests: The requests, oldest first.
            stored_keys: Those of their keys that the store already holds.

        Raises:
            DecoderUnavailableError: The Schema Registry does not answer.
        """
        self._aggregator.reset(self.state)
        counted = CountedRequests(self._aggregator.aggregate)
        seen_keys = set(stored_keys)
        originals = []
        for request in requests:
            if error := request.error:
                counted.aggregate.rejected_counts[error.reason] += 1
                counted.outcomes[request] = error
                self._task.logger.log_rejection(error.reason, str(error))
            elif request.key not in seen_keys:
                originals.append(request)
            if request.key:
                seen_keys.add(request.key)
        payloads = Payloads(request.payload for request in originals)
        for part in self._decoder.split(payloads) if originals else ():
            self._count_part(originals[part], counted)
            if self._aggregator.is_full:
                break
        for request in requests:
            if request.key in stored_keys or request.key in counted.new_keys:
                counted.outcomes.setdefault(request, Receipt(is_duplicate=True))
        return counted

    def _count_part(self, requests: list[IngestRequest], counted: CountedRequests) -> None:
        records = self._decoder.decode(
            Payloads(request.payload for request in requests),
            [request.headers for request in requests],
            np.array([request.received_ms for request in requests]),
        )
        rejected_by_time = self._aggregator.add_batch(
            records.rows, records.times_ms, clock.now_ms()
        )
        counted.aggregate.skipped_count += records.skipped_count
        counted.aggregate.featureless_count += records.featureless_count
        counted.aggregate.rejected_counts.update(
            rejection.reason for rejection in records.rejections
        )
        if records.rejections or rejected_by_time:
            self._task.logger.log_rejections(records, rejected_by_time, lambda _: {})
        outcomes = _build_outcomes(records, rejected_by_time, len(requests))
        for request, outcome in zip(requests, outcomes, strict=True):
            counted.outcomes[request] = outcome
            if request.key and isinstance(outcome, Receipt):
                counted.new_keys.add(request.key)


def _build_outcomes(
    records: DecodedRecords, rejected_by_time: Mapping[str, BoolArray], request_count: int
) -> list[Receipt | RequestError]:
    row_counts = np.bincount(records.message_indices, minlength=request_count)
    rejected_counts = np.zeros(request_count, np.int64)
    errors = {}
    for reason, mask in rejected_by_time.items():
        reason_counts = np.bincount(records.message_indices[mask], minlength=request_count)
        rejected_counts += reason_counts
        for index in np.flatnonzero((reason_counts > 0) & (rejected_counts == row_counts)).tolist():
            cause = _TIME_ERRORS.get(reason, reason)
            errors[index] = RequestError(400, f"no row is counted: time.field is {cause}")
    for rejection in records.rejections:
        status = 413 if rejection.reason == "too_large" else 400
        errors[rejection.message_index] = RequestError(status, f"the body {rejection.cause}")
    counts = zip((row_counts - rejected_counts).tolist(), rejected_counts.tolist(), strict=True)
    return [errors.get(index) or Receipt(*pair) for index, pair in enumerate(counts)]
