"""`format: kserve`: the bodies of KServe's V1 protocol and of the Open Inference Protocol (V2)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import contains, not_
from typing import Any, TypedDict

import msgspec
import numpy as np

from stream_psi.data.batch import IntArray, dictionary_encode
from stream_psi.errors import InputError
from stream_psi.formats.base import (
    FormatDecoder,
    Headers,
    MessageRejectedError,
    get_header_values,
    get_sizes,
)
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import (
    concatenate,
    extract_fields,
    extract_row_major,
    open_documents,
    resolve_path,
)
from stream_psi.formats.json.nesting import count_brackets
from stream_psi.formats.json.parser import (
    Parse,
    check_limits,
    parse_lenient,
    parse_payloads,
    parse_strict,
)
from stream_psi.formats.kserve.binary import BinaryBodyParser
from stream_psi.formats.kserve.bodies import REQUEST_KEYS, RESPONSE_KEYS, BodySettings, Frame
from stream_psi.formats.kserve.body_reader import BodyReader
from stream_psi.formats.kserve.merging import merge_bodies
from stream_psi.formats.kserve.tensors import TensorStruct, expand_structs
from stream_psi.formats.projection import MAX_BATCH_VALUES, Projection
from stream_psi.formats.query import MonitorQuery, parse_rows_path

_CONTENT_KEYS = frozenset((*REQUEST_KEYS, *RESPONSE_KEYS))
# KServe's logger also publishes errors and the answers to readiness, metadata and explain calls.
_SERVICE_KEYS = frozenset(
    ("error", "ready", "live", "status", "state", "extensions", "models", "explanations", "meta")
)
_MARKER_KEYS = ("name", "platform", "specversion")  # Of model metadata, and of a CloudEvent.
_OTHER_COMPONENTS = ("transformer", "explainer", b"transformer", b"explainer")
_COMPONENT_HEADER = "ce_component"
_OTHER_COMPONENT_HEADERS = frozenset((_COMPONENT_HEADER, name) for name in _OTHER_COMPONENTS)

# Parsed tensors take several times their bytes, and a chunk of them stays in the CPU's cache.
_CHUNK_BYTES = 256 * 2**10
_MIN_CHUNK_MESSAGES = 64
_RETRY_GROUP_SIZE = 64

# Some envelopes, the number of rows in each, and their rows.
type _Part = tuple[Sequence[int], Sequence[int], Frame]


class KServeDecoder(FormatDecoder):
    """Decodes inference requests and responses.

    Args:
        projection: The paths to read.
        query: Any of the monitors; they must have equal `BodySettings`.
    """

    def __init__(self, projection: Projection, query: MonitorQuery) -> None:
        super().__init__(projection)
        self._settings = settings = BodySettings.from_query(query)
        if len(set(settings.columns)) < len(settings.columns):
            raise InputError("columns: a name occurs twice; give each position its own name")
        # The rows are under no key of the envelope, so no path leads to this node.
        self._rows_node = projection.envelope.children.pop(projection.rows_path[0])
        self.needs_headers = not settings.selects_component
        self._body_path = parse_rows_path(query.monitor)
        extra_keys = None if projection.row.is_wildcard else frozenset(projection.row.children)
        self._reader = BodyReader(settings, projection.max_rows, extra_keys)
        self._parse = self._create_parser()
        names = sorted(map(min, settings.feature_keys))
        self._probed_names = [msgspec.json.encode(name) for name in names[:1] + names[-1:]]
        self._binary_parser = BinaryBodyParser(
            lambda name: bool(settings.columns) or self._reader.is_read(name),
            "outputs" if settings.selects_responses else "inputs",
        )

    def decode(
        self, payloads: Sequence[bytes], headers: Sequence[Headers], builder: ColumnBuilder
    ) -> None:
        # Binary data may look like deeply nested JSON.
        errors = {
            index: self._binary_parser.parse(payloads[index]) or error
            for index, error in check_limits(payloads).items()
        }
        parts_by_names: defaultdict[tuple[str, ...] | None, list[_Part]] = defaultdict(list)
        total_bytes = int(get_sizes(payloads).sum())
        chunk_count = 1 + min(total_bytes // _CHUNK_BYTES, len(payloads) // _MIN_CHUNK_MESSAGES)
        for ids in np.array_split(builder.payload_ids, chunk_count):
            start = int(ids[0])
            stop = start + len(ids)
            chunk_errors = {
                index - start: errors[index] for index in errors if start <= index < stop
            }
            documents = parse_payloads(
                payloads[start:stop], chunk_errors, self._parse, self._parse_fallback
            )
            for part in self._read_documents(builder, ids, documents, headers):
                parts_by_names[part[2].names].append(part)
        for names, parts in parts_by_names.items():
            self._write_rows(builder, names, parts)

    def estimate_max_rows(self, payloads: Sequence[bytes]) -> IntArray | None:
        sizes = get_sizes(payloads)
        if sizes.sum() // 2 * self.projection.width <= MAX_BATCH_VALUES:
            return None
        # A list or tensor that holds all features is as wide in the message as in memory. An
        # object may be far narrower, so each counts as a row.
        row_counts = np.maximum(count_brackets(payloads), 1)
        if not self._settings.columns:
            # With fewer objects than features, and without the name of some feature, a message may
            # be one narrow column, at two bytes a row.
            indices = np.flatnonzero(row_counts < self.projection.width)
            suspects = list(map(payloads.__getitem__, indices.tolist()))
            for name in self._probed_names:
                has_name = bytes(map(contains, suspects, repeat(name), strict=False))
                narrow_indices = indices[~np.frombuffer(has_name, np.bool_)]
                row_counts[narrow_indices] = sizes[narrow_indices] // 2
        return np.minimum(row_counts, self.projection.max_rows)

    def _create_parser(self) -> Parse:
        """Return a parser that decodes V2 inputs as TensorStructs, if nothing else reads them."""
        envelope = self.projection.envelope
        if self._body_path or envelope.is_wildcard or "inputs" in envelope.children:
            return parse_strict
        keys = (*_CONTENT_KEYS, *_SERVICE_KEYS, *_MARKER_KEYS, *self._settings.read_keys)
        types: dict[str, Any] = dict.fromkeys((*keys, *envelope.children), Any)
        body_type = TypedDict("Body", types | {"inputs": list[TensorStruct]}, total=False)  # type: ignore[misc]
        return msgspec.json.Decoder(body_type).decode

    def _parse_fallback(self, payload: bytes) -> Any:
        if not payload:  # The body of a GET request.
            return []
        return self._binary_parser.parse(payload) or parse_lenient(payload)

    def _read_documents(
        self,
        builder: ColumnBuilder,
        ids: IntArray,
        documents: list[Any],
        headers: Sequence[Headers],
    ) -> Iterator[_Part]:
        """Yield the rows of the messages `ids`. `headers` are those of the whole batch."""
        headers = headers[ids[0] : ids[-1] + 1]
        first_message_id = ids[0]
        node, ids, envelopes = open_documents(builder, self.projection.root, ids, documents)
        extract_fields(builder, node, ids, envelopes)
        builder.add_nulls(self._rows_node, ids)  # An envelope that gets no rows is skipped.
        header_indices = builder.tables["message"].message_ids[ids] - first_message_id
        bodies = envelopes
        if self._body_path:
            bodies = [resolve_path(envelope, self._body_path) for envelope in envelopes]
        if is_other := self._find_other_components(envelopes, headers, header_indices):
            builder.rowless_envelopes |= dict.fromkeys(ids[is_other].tolist())
            ids = ids[np.logical_not(is_other)]
            bodies = list(compress(bodies, map(not_, is_other)))
        for indices in _group_by_keys(bodies):
            group = list(map(bodies.__getitem__, indices.tolist()))
            yield from self._read_group(builder, ids[indices].tolist(), group)

    def _find_other_components(
        self, envelopes: Sequence[Any], headers: Sequence[Headers], header_indices: IntArray
    ) -> list[bool] | None:
        """Return which envelopes to skip: a transformer logs the same requests as its predictor."""
        if self._settings.selects_component:
            return None
        all_pairs = chain.from_iterable(filter(None, headers))
        if not self._body_path and _OTHER_COMPONENT_HEADERS.isdisjoint(all_pairs):
            return None
        components: list[Any] = get_header_values(headers, _COMPONENT_HEADER)
        components = list(map(components.__getitem__, header_indices.tolist()))
        if self._body_path:  # A structured CloudEvent has its attributes in the envelope.
            pairs = zip(components, envelopes, strict=True)
            components = [name or str(envelope.get("component")) for name, envelope in pairs]
        return [component in _OTHER_COMPONENTS for component in components]

    def _read_group(
        self, builder: ColumnBuilder, ids: list[int], bodies: list[Any]
    ) -> Iterator[_Part]:
        """Yield the rows of bodies that have the same keys."""
        is_inference = _is_inference_body(bodies[0])
        if is_inference and len(bodies) > 1 and (merged := merge_bodies(bodies, self._reader)):
            body, row_counts = merged
            try:
                frame = self._reader.read_body(body)
            except MessageRejectedError:
                pass  # The bad bodies are found below.
            else:
                if not frame.rows:
                    builder.rowless_envelopes |= dict.fromkeys(ids)
                    return
                if len(frame.rows) == sum(row_counts):
                    yield ids, row_counts, frame
                    return
        if is_inference and len(bodies) > _RETRY_GROUP_SIZE:  # Most of them may still merge.
            for start in range(0, len(bodies), _RETRY_GROUP_SIZE):
                part = slice(start, start + _RETRY_GROUP_SIZE)
                yield from self._read_group(builder, ids[part], bodies[part])
            return
        for envelope_id, body in zip(ids, bodies, strict=True):
            try:
                if not is_inference and self._is_service_body(body):
                    continue
                frame = self._reader.read_body(expand_structs(body))
            except MessageRejectedError as error:
                builder.rowless_envelopes[envelope_id] = error.clear_traceback()
                continue
            if frame.rows:
                yield [envelope_id], [len(frame.rows)], frame
            else:
                builder.rowless_envelopes[envelope_id] = None

    def _is_service_body(self, body: Any) -> bool:
        """Return whether a body without rows is expected. Raise if it shows a config mistake."""
        if body is None:
            return True
        if isinstance(body, dict):
            if "specversion" not in body and self._settings.read_keys.isdisjoint(body):
                return "platform" in body or not _SERVICE_KEYS.isdisjoint(body)
            if "platform" in body or "error" in body:
                return True
        raise MessageRejectedError(
            "has no instances, inputs, predictions or outputs; check format and rows_at"
        )

    def _write_rows(
        self, builder: ColumnBuilder, names: tuple[str, ...] | None, parts: list[_Part]
    ) -> None:
        node = self._rows_node
        ids = np.array(concatenate(part[0] for part in parts))
        counts = np.array(concatenate(part[1] for part in parts))
        rows = concatenate(part[2].rows for part in parts)
        limited_counts = builder.limit_counts(node, ids, counts)
        if limited_counts is not counts:
            rows = list(compress(rows, np.repeat(limited_counts > 0, counts).tolist()))
        row_node, row_ids = builder.open_records(node, ids, limited_counts)
        if names is None:
            extract_fields(builder, row_node, row_ids, rows)
        else:
            builder.select_children(row_node, names)
            extract_row_major(builder, row_node, row_ids, names, concatenate(rows))


def _group_by_keys(bodies: Sequence[Any]) -> Iterable[IntArray]:
    """Return the indices of `bodies`, grouped by keys. Those that are not objects are one group."""
    keys: Iterable[tuple[str, ...] | None] = map(tuple, bodies)
    if set(map(type, bodies)) != {dict}:
        keys = (tuple(body) if isinstance(body, dict) else None for body in bodies)
    codes = dictionary_encode(list(keys)).codes
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())[:-1]


def _is_inference_body(body: Any) -> bool:
    if not isinstance(body, dict) or _CONTENT_KEYS.isdisjoint(body):
        return False
    # A model's metadata lists its inputs and outputs too.
    return not ("platform" in body and "name" in body and "instances" not in body)
