"""Decodes a topic's messages once for all of its monitors."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import BoolArray, ColumnType, IntArray
from stream_psi.errors import InputError
from stream_psi.formats.base import DecoderUnavailableError, Headers
from stream_psi.formats.decoder_group import DecoderGroup, split_by_load
from stream_psi.formats.field_path import Lookup
from stream_psi.formats.query import MonitorQuery
from stream_psi.formats.records import DecodedRecords
lazy from stream_psi.formats.kserve.bodies import BodySettings

# A cluster reads at most this many times the columns of its narrowest monitor.
_MAX_WIDTH_RATIO = 1.5
_MIN_CLUSTER_WIDTH = 16


class DecoderInput(NamedTuple):
    """The arguments of `RecordDecoder` for one monitor."""

    monitor: MonitorConfig
    schema: Mapping[str, ColumnType]
    segment_column: str | None = None


@dataclass
class _Cluster[Key]:
    """Monitors with similar columns, which are extracted together."""

    queries: dict[Key, MonitorQuery] = field(default_factory=dict)
    is_number: dict[Lookup, bool] = field(default_factory=dict)
    max_width: int | None = None

    def try_add(self, key: Key, query: MonitorQuery) -> bool:
        is_number: dict[Lookup, bool] = {}
        for lookup, column_type in query.iter_typed_lookups():
            is_number[lookup] = is_number.get(lookup, True) and column_type == "number"
        max_width = max(int(_MAX_WIDTH_RATIO * len(is_number)), _MIN_CLUSTER_WIDTH)
        max_width = min(max_width, self.max_width or max_width)
        merged = is_number | self.is_number
        # A Protobuf enum is decoded as a number or as a name, so the monitors must agree on that.
        if len(merged) > max_width or not is_number.items() <= merged.items():
            return False
        self.queries[key] = query
        self.is_number = merged
        self.max_width = max_width
        return True


class SharedDecoder[Key]:
    """Gives the results of one `RecordDecoder` per monitor, without one parse per monitor.

    Monitors with the same format settings and similar columns share one parse. If the columns
    differ, as for several models on one topic, a first pass reads only the keys of `where`, and
    each message is then decoded only for the monitors that select it. Not thread-safe.

    Args:
        inputs: The monitors, by any key.

    Attributes:
        errors: The monitors whose decoder cannot be created. `decode` omits them.
        needs_headers: Whether `decode` must be given `headers`.
        needs_timestamps: Whether `decode` must be given `timestamps_ms`.
    """

    def __init__(self, inputs: Mapping[Key, DecoderInput]) -> None:
        self.errors: dict[Key, InputError] = {}
        self._groups: list[tuple[DecoderGroup, dict[Key, MonitorQuery]]] = []
        self._routers: list[tuple[DecoderGroup, dict[Key, MonitorQuery]]] = []
        for clusters in self._create_clusters(inputs):
            first_group_index = len(self._groups)
            for cluster in clusters:
                try:
                    group = DecoderGroup(list(cluster.queries.values()))
                except InputError as error:
                    self.errors |= dict.fromkeys(cluster.queries, error)
                else:
                    self._groups.append((group, cluster.queries))
            self._add_router([queries for _, queries in self._groups[first_group_index:]])
        self.needs_headers = any(group.needs_headers for group, _ in self._groups)
        self.needs_timestamps = any(
            query.time_lookup is None for _, queries in self._groups for query in queries.values()
        )

    @property
    def batch_size(self) -> int:
        """The number of messages that it decodes fastest."""
        return min((group.batch_size for group, _ in self._groups), default=1)

    def split(self, payloads: Sequence[bytes | None]) -> list[slice]:
        """Return consecutive parts of `payloads` that each decode in bounded memory."""
        loads = np.zeros(len(payloads))
        for group in self._get_widest_groups():
            loads = np.maximum(loads, group.estimate_loads(payloads))
        return split_by_load(loads)

    def decode(
        self,
        payloads: Sequence[bytes | None],
        headers: Sequence[Headers] | None = None,
        timestamps_ms: IntArray | None = None,
        keys: Collection[Key] | None = None,
    ) -> dict[Key, DecodedRecords | DecoderUnavailableError]:
        """Decode one batch.

        Args:
            payloads: The message values; None for a tombstone.
            headers: The headers of each message.
            timestamps_ms: The time of each message, for monitors without a time field.
            keys: The monitors to decode for; all by default.

        Returns:
            For each monitor, its rows, or the error after which it must retry the batch.
        """
        results: dict[Key, DecodedRecords | DecoderUnavailableError] = {}
        candidates: dict[Key, BoolArray] = {}
        for router, all_queries in self._routers:
            if queries := _select_queries(all_queries, keys):
                try:
                    candidates |= _route_messages(router, queries, payloads, headers)
                except DecoderUnavailableError as error:
                    results |= dict.fromkeys(queries, error)
        for group, all_queries in self._groups:
            queries = _select_queries(all_queries, keys)
            if not queries or not results.keys().isdisjoint(queries):
                continue
            masks = [candidates[key] for key in queries if key in candidates]
            mask = np.logical_or.reduce(masks) if masks else None
            try:
                batch = group.parse(payloads, headers, list(queries.values()), mask)
            except DecoderUnavailableError as error:
                results |= dict.fromkeys(queries, error)
                continue
            for key, query in queries.items():
                results[key] = batch.build_records(query, timestamps_ms)
        return results

    def _create_clusters(self, inputs: Mapping[Key, DecoderInput]) -> Iterable[list[_Cluster[Key]]]:
        """Return the clusters for each distinct combination of format settings."""
        clusters_by_format: defaultdict[Hashable, list[_Cluster[Key]]] = defaultdict(list)
        for key, decoder_input in inputs.items():
            try:
                query = MonitorQuery(*decoder_input)
                clusters = clusters_by_format[_get_format_key(query)]
            except InputError as error:
                self.errors[key] = error
                continue
            if not any(cluster.try_add(key, query) for cluster in clusters):
                clusters.append(_Cluster())
                clusters[-1].try_add(key, query)
        return clusters_by_format.values()

    def _add_router(self, clusters: Sequence[Mapping[Key, MonitorQuery]]) -> None:
        """Add a first pass for the clusters in which every monitor tests a field of the body."""
        routed_clusters = [
            queries for queries in clusters if all(map(_is_routable, queries.values()))
        ]
        if len(routed_clusters) > 1:
            queries = {
                key: MonitorQuery(query.monitor, {})
                for cluster in routed_clusters
                for key, query in cluster.items()
            }
            self._routers.append((DecoderGroup(list(queries.values())), queries))

    def _get_widest_groups(self) -> Iterable[DecoderGroup]:
        """Return one group for each format: an estimate may scan every payload."""
        widest_groups = {}
        for group, queries in sorted(self._groups, key=lambda pair: pair[0].projection.width):
            monitor = next(iter(queries.values())).monitor
            widest_groups[monitor.format, monitor.rows_at, bool(monitor.columns)] = group
        return widest_groups.values()


def _get_format_key(query: MonitorQuery) -> Hashable:
    """Return a value that is equal for monitors that find the same rows in each message."""
    monitor = query.monitor
    registry = monitor.registry
    return (
        monitor.format,
        monitor.rows_at,
        tuple(monitor.columns),
        monitor.schema_file,
        monitor.message_type,
        registry and (registry.url, registry.subject, frozenset(registry.options.items())),
        monitor.format == "kserve" and BodySettings.from_query(query),
    )


def _is_routable(query: MonitorQuery) -> bool:
    # The rows of a KServe body depend on the features that are read.
    tests_body = any(not condition.is_on_header for condition in query.conditions)
    return tests_body and query.monitor.format != "kserve"


def _select_queries[Key](
    queries: dict[Key, MonitorQuery], keys: Collection[Key] | None
) -> dict[Key, MonitorQuery]:
    return queries if keys is None else {key: queries[key] for key in queries if key in keys}


def _route_messages[Key](
    router: DecoderGroup,
    queries: Mapping[Key, MonitorQuery],
    payloads: Sequence[bytes | None],
    headers: Sequence[Headers] | None,
) -> dict[Key, BoolArray]:
    """Return, for each monitor, the messages that it may count or reject."""
    batch = router.parse(payloads, headers, list(queries.values()))
    candidates = {}
    for key, query in queries.items():
        row_ids, errors, _ = batch.select_rows(query)
        is_candidate = np.zeros(len(payloads), np.bool_)
        is_candidate[batch.rows.message_indices[row_ids]] = True
        is_candidate[list(errors)] = True
        candidates[key] = is_candidate
    return candidates
