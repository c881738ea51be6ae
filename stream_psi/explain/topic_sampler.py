"""Sampling a topic by seeking, so that the cost does not grow with the number of records.

Event times need not be Kafka's timestamps, nor be in order, so offsets are located by probing.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import ColumnType, IntArray
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.explain.sample import MAX_FIELDS, EventSample, SampleBuilder
from stream_psi.formats import RecordDecoder, discover_fields
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer
from stream_psi.sources.kafka.message_batch import MessageBatch

_TIMEOUT_S = 20
_PROBE_COUNT = 9  # For each partition, in each round of the search.
_PROBE_MESSAGES = 20
_MIN_NARROWING = 0.25  # The search ends when a round removes less than this of the offsets.
_SLICE_COUNT = 256  # Over all partitions. Each costs one fetch of a whole producer batch.
_MIN_SLICES_PER_PARTITION = 2
_DISCOVERY_STRIDE = 16
_MAX_SAMPLE_BYTES = 128 * 2**20

type OffsetRanges = dict[int, range]


class TopicSampler:
    """Samples one monitor's rows from its topic. Methods raise BrokerError.

    Args:
        consumer: Reads the monitor's topic. The caller closes it.
        monitor: Says how messages are decoded and which of them count.
        schema: The columns that the monitor reads.
        segment_column: The baseline's segment column, if any.
    """

    def __init__(
        self,
        consumer: BoundedConsumer,
        monitor: MonitorConfig,
        schema: Mapping[str, ColumnType],
        segment_column: str | None,
    ) -> None:
        self._consumer = consumer
        self._monitor = monitor
        self._schema = schema
        self._segment_column = segment_column
        self._field_names: dict[str, None] = {}
        self._decoder = self._create_decoder()
        self._probe_decoder = RecordDecoder(monitor.model_copy(update={"where": {}}), schema)
        self._retained_offsets = consumer.fetch_offset_ranges()
        self._probed_times_ms: dict[int, dict[int, tuple[int, int]]] = {
            partition: {} for partition in self._retained_offsets
        }
        self._max_message_bytes = 1.0

    def fill_sample(self, builder: SampleBuilder) -> EventSample:
        """Offer evenly spaced runs of records to `builder`, and build it."""
        offsets = self._locate_offsets(builder.times_ms, builder.max_rows)
        max_messages = min(builder.max_rows, _MAX_SAMPLE_BYTES / self._max_message_bytes)
        fraction = max_messages / max(_count_offsets(offsets), 1)
        slice_count = max(_SLICE_COUNT // max(len(offsets), 1), _MIN_SLICES_PER_PARTITION)
        generator = np.random.default_rng(0)
        slices = {
            partition: _choose_slices(span, fraction, slice_count, generator.random())
            for partition, span in offsets.items()
        }
        for batch in self._read_batches(slices):
            self._discover_fields(batch)
            records = self._decoder.decode(
                batch.get_payloads(), batch.get_headers(), batch.get_timestamps_ms()
            )
            builder.add_rows(
                records.rows,
                records.extra_columns,
                records.times_ms,
                batch.partitions[records.message_indices],
                batch.get_offsets()[records.message_indices],
            )
        return builder.build(has_read_all=fraction >= 1)

    def _locate_offsets(self, times_ms: range, max_messages: int) -> OffsetRanges:
        """Return offsets that enclose `times_ms`, narrowed until probing no longer helps."""
        offsets = self._narrow_offsets(times_ms)
        while True:
            previous_count = _count_offsets(offsets)
            if previous_count > len(offsets) * _PROBE_COUNT * _PROBE_MESSAGES:
                self._probe(offsets)
            offsets = self._narrow_offsets(times_ms)
            count = _count_offsets(offsets)
            if count <= max_messages or count > (1 - _MIN_NARROWING) * previous_count:
                return offsets

    def _narrow_offsets(self, times_ms: range) -> OffsetRanges:
        """Cut each partition at the probes nearest to `times_ms` that are wholly outside it."""
        offsets = {}
        for partition, retained in self._retained_offsets.items():
            probes = sorted(self._probed_times_ms[partition].items())
            start = retained.start
            for offset, (_, max_ms) in probes:
                if max_ms >= times_ms.start:
                    break
                start = offset
            stop = retained.stop
            for offset, (min_ms, _) in reversed(probes):
                if min_ms < times_ms.stop:
                    break
                stop = offset
            if start < stop:
                offsets[partition] = range(start, stop)
        return offsets

    def _probe(self, offsets: OffsetRanges) -> None:
        """Record the range of event times at evenly spaced offsets."""
        slices = {}
        for partition, span in offsets.items():
            length = max(min(_PROBE_MESSAGES, len(span) // _PROBE_COUNT), 1)
            starts = np.linspace(span.start, span.stop - length, _PROBE_COUNT).astype(np.int64)
            slices[partition] = [
                range(start, start + length) for start in np.unique(starts).tolist()
            ]
        for batch in self._read_batches(slices):
            message_indices, times_ms = self._read_event_times(batch)
            rows = zip(
                batch.partitions[message_indices].tolist(),
                batch.get_offsets()[message_indices].tolist(),
                times_ms.tolist(),
                strict=True,
            )
            for partition, offset, time_ms in rows:
                if time_ms != INVALID_TIMESTAMP:
                    start = next(span.start for span in slices[partition] if offset in span)
                    probes = self._probed_times_ms[partition]
                    min_ms, max_ms = probes.get(start, (time_ms, time_ms))
                    probes[start] = (min(min_ms, time_ms), max(max_ms, time_ms))

    def _read_event_times(self, batch: MessageBatch) -> tuple[IntArray, IntArray]:
        """Return message indices and their times, including other monitors' messages."""
        if not self._monitor.time.field:
            return np.arange(len(batch.partitions)), batch.get_timestamps_ms()
        records = self._probe_decoder.decode(batch.get_payloads(), batch.get_headers())
        message_indices, first_rows = np.unique(records.message_indices, return_index=True)
        return message_indices, records.times_ms[first_rows]

    def _read_batches(self, slices: Mapping[int, Sequence[range]]) -> Iterator[MessageBatch]:
        for batch in self._consumer.read_slices(slices, _TIMEOUT_S):
            payloads = batch.get_payloads()
            mean_bytes = sum(map(len, filter(None, payloads))) / max(len(payloads), 1)
            self._max_message_bytes = max(self._max_message_bytes, mean_bytes)
            yield from batch.split(self._decoder.split(payloads))

    def _discover_fields(self, batch: MessageBatch) -> None:
        names = discover_fields(
            self._monitor,
            batch.get_payloads()[::_DISCOVERY_STRIDE],
            batch.get_headers()[::_DISCOVERY_STRIDE],
            schema=self._schema,
            include_metadata=True,
        )
        new_names = [name for name in names if name not in self._field_names]
        if new_names and len(self._field_names) < MAX_FIELDS:
            self._field_names |= dict.fromkeys(new_names[: MAX_FIELDS - len(self._field_names)])
            self._decoder = self._create_decoder()

    def _create_decoder(self) -> RecordDecoder:
        return RecordDecoder(
            self._monitor,
            self._schema,
            segment_column=self._segment_column,
            extra_fields=list(self._field_names),
        )


def _count_offsets(offsets: OffsetRanges) -> int:
    return sum(map(len, offsets.values()))


def _choose_slices(span: range, fraction: float, slice_count: int, phase: float) -> list[range]:
    """Return evenly spaced runs that hold `fraction` of `span`. `phase`, 0 to 1, shifts them."""
    if fraction >= 1:
        return [span]
    message_count = max(round(len(span) * fraction), 1)
    slice_count = min(slice_count, message_count)
    length = message_count // slice_count
    stride = len(span) / slice_count
    starts = span.start + np.arange(slice_count) * stride + phase * (stride - length)
    return [range(start, start + length) for start in starts.astype(np.int64).tolist()]
