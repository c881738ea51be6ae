"""Finds the rows in a parsed KServe V1 or Open Inference Protocol (V2) body.

Requests and responses are separate messages on one topic. Each gives rows only to a monitor whose
features it holds, so that a response is never counted as a request with every feature missing.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from stream_psi.formats.base import MessageRejectedError, create_row_limit_error
from stream_psi.formats.column_extractor import concatenate
from stream_psi.formats.kserve.bodies import REQUEST_KEYS, BodySettings, Frame, find_content_keys
from stream_psi.formats.kserve.tensors import (
    TENSOR_ERRORS,
    flatten_data,
    get_row_width,
    is_tensor_list,
    split_rows,
    to_column,
)

_MAX_BROADCAST_CHARACTERS = 200
_EMPTY_FRAME = Frame(None, [])


class BodyReader:
    """Converts bodies to frames. Its methods raise MessageRejectedError.

    Args:
        settings: The monitor's settings.
        max_rows: The limit on the rows in one body.
        extra_keys: Keys to read besides the monitor's own, if they align with those. None reads
            all keys, to discover them.
    """

    def __init__(
        self, settings: BodySettings, max_rows: int, extra_keys: frozenset[str] | None
    ) -> None:
        self._settings = settings
        self._max_rows = max_rows
        self._extra_keys = extra_keys
        self._feature_keys = frozenset[str]().union(*settings.feature_keys)
        has_named_feature = not self._feature_keys.isdisjoint(settings.columns)
        self._columns = settings.columns if has_named_feature or not self._feature_keys else ()

    def is_read(self, key: str) -> bool:
        """Return whether the column or tensor `key` is read by name."""
        extra_keys = self._extra_keys
        return extra_keys is None or key in self._settings.read_keys or key in extra_keys

    def get_columns(self, is_request: bool) -> tuple[str, ...]:
        """Return the names of a request's or a response's positional values, if it has any."""
        return self._columns if is_request != self._settings.selects_responses else ()

    def read_body(self, body: dict[str, Any]) -> Frame:
        """Return the rows of `body`, or none if it holds no feature."""
        selects_responses = self._settings.selects_responses
        request_key, response_key = find_content_keys(body)
        requests = self._read_content(body, request_key)
        responses = self._read_content(body, response_key)
        if not self._feature_keys:
            return responses if selects_responses else requests
        if requests.rows and responses.rows:  # A log that joins each request with its response.
            if len(requests.rows) != len(responses.rows):
                raise MessageRejectedError("has different numbers of inputs and outputs")
            return _join_frames(requests, responses)
        if responses.rows and not selects_responses:
            keys = responses.names or responses.rows[0]
            if any(feature.isdisjoint(keys) for feature in self._settings.feature_keys):
                raise MessageRejectedError(
                    "is a response with only some of the monitor's features; give requests and "
                    "responses one monitor each, or select one of them with where"
                )
        return requests if requests.rows else responses

    def has_frame(self, instances: list[dict[str, Any]]) -> bool:
        """Return whether any of `instances` holds columns, and not one row."""
        for key in self._settings.scalar_keys:  # Usually the first key rules out all of them.
            instances = [row for row in instances if type(row.get(key, [])) in (list, dict)]
        return any(map(self._is_frame, instances))

    def _is_frame(self, instance: dict[str, Any]) -> bool:
        """Return whether `instance` holds columns, as the argument of `pandas.DataFrame` does."""
        keys = self._settings.scalar_keys & instance.keys()
        if self._extra_keys is None and not self._feature_keys:
            # With no feature to go by, a nested object is a column only if it has a numeric index.
            return bool(instance) and all(
                isinstance(value, list) or (isinstance(value, dict) and "".join(value).isdigit())
                for value in instance.values()
            )
        return {type(instance[key]) for key in keys} in ({list}, {dict})

    def _read_content(self, body: dict[str, Any], key: str | None) -> Frame:
        if key is None:
            return _EMPTY_FRAME
        content = body[key]
        names = self.get_columns(key in REQUEST_KEYS)
        if isinstance(content, dict):
            frame = self._read_columns(content)
        elif not isinstance(content, list):
            raise MessageRejectedError(f"has {key} that are not a list")
        elif key in ("inputs", "outputs") and is_tensor_list(content):
            try:
                frame = self._read_tensors(content, names)
            except TENSOR_ERRORS:
                raise MessageRejectedError(
                    "has a tensor without a name, or whose shape and data disagree"
                ) from None
        else:
            frame = self._read_instances(key, content, names)
        self._check_row_count(len(frame.rows))
        if not self._feature_keys:
            return self._name_positions(frame) if key in REQUEST_KEYS else frame
        key_sets = frame.rows if frame.names is None else [frame.names]
        return _EMPTY_FRAME if all(map(self._feature_keys.isdisjoint, key_sets)) else frame

    def _read_instances(self, key: str, instances: list[Any], names: tuple[str, ...]) -> Frame:
        types = set(map(type, instances))
        if types == {list} and instances[0] and isinstance(instances[0][0], dict):
            instances = concatenate(instances)  # Each instance is a list of records.
            types = set(map(type, instances))
        self._check_row_count(len(instances))
        if types == {dict}:
            if key in self._settings.read_keys:
                return Frame(None, [instance | {key: instance} for instance in instances])
            if not self._is_frame(instances[0]):
                return Frame(None, instances)
            rows: list[dict[str, Any]] = []
            for instance in instances:
                rows += self._read_columns(instance).to_dicts()
                self._check_row_count(len(rows))
            return Frame(None, rows)
        if dict in types:
            raise MessageRejectedError(f"has {key} of which only some are objects")
        if not names:
            return self._read_columns({key: instances})
        if list not in types:  # A single row, or a single column.
            is_single_row = len(names) > 1 and instances
            instances = [instances] if is_single_row else [[value] for value in instances]
        return _name_values(names, instances)

    def _read_tensors(self, tensors: list[Any], names: tuple[str, ...]) -> Frame:
        by_name = {tensor["name"]: tensor for tensor in tensors}
        # A tensor that is not read need not be valid.
        columns = {name: to_column(by_name[name]) for name in filter(self.is_read, by_name)}
        if not names or not by_name.keys().isdisjoint(names):
            return self._read_columns(columns)
        if [tensor["shape"] for tensor in tensors] == [[len(names)]]:  # No batch dimension.
            return _name_values(names, [flatten_data(tensors[0])])
        widths = list(map(get_row_width, tensors))
        if len(names) in widths:
            rows = split_rows(tensors[widths.index(len(names))])
        else:
            rows = [list(chain(*parts)) for parts in zip(*map(split_rows, tensors), strict=True)]
        frame = _name_values(names, rows)
        if self._settings.read_keys.isdisjoint(columns):
            return frame
        return _join_frames(self._read_columns(columns), frame)

    def _read_columns(self, content: dict[str, Any]) -> Frame:
        columns = {key: content[key] for key in filter(self.is_read, content)}
        # The monitor's own columns determine the rows; another one is kept if it aligns with them.
        own_keys = self._settings.read_keys & columns.keys() or columns.keys()
        if not own_keys:
            return _EMPTY_FRAME
        self._align_indexed_columns(columns)
        lengths = {len(columns[key]) for key in own_keys if isinstance(columns[key], list)} or {1}
        if len(lengths) > 1:
            raise MessageRejectedError("has inputs or outputs with different numbers of rows")
        row_count = lengths.pop()
        self._check_row_count(row_count)
        for key, column in list(columns.items()):
            if not isinstance(column, list):
                columns[key] = _broadcast_value(column, row_count)
            elif len(column) != row_count:
                del columns[key]
            elif key in self._settings.scalar_keys and column and isinstance(column[0], list):
                columns[key] = [
                    value[0] if type(value) is list and len(value) == 1 else value
                    for value in column
                ]
        return Frame(tuple(columns), list(zip(*columns.values(), strict=True)))

    def _align_indexed_columns(self, columns: dict[str, Any]) -> None:
        """Convert columns that map an index label to each value, as `DataFrame.to_dict` does."""
        if not self._is_frame(columns):
            return
        container_keys = self._settings.read_keys - self._settings.scalar_keys
        indexed = {
            key: column
            for key, column in columns.items()
            if isinstance(column, dict) and key not in container_keys
        }
        own_keys = self._settings.read_keys & indexed.keys() or indexed.keys()
        labels = dict.fromkeys(chain.from_iterable(indexed[k] for k in indexed if k in own_keys))
        self._check_row_count(len(labels))
        for key, column in indexed.items():
            columns[key] = list(map(column.get, labels))

    def _name_positions(self, frame: Frame) -> Frame:
        """In discovery, make each position of a request's only matrix a field of its own."""
        if self._extra_keys is not None or not frame.names or len(frame.names) > 1:
            return frame
        rows = [
            ({str(i): item for i, item in enumerate(value)} if isinstance(value, list) else value,)
            for (value,) in frame.rows
        ]
        return Frame(frame.names, rows)

    def _check_row_count(self, row_count: int) -> None:
        if row_count > self._max_rows:
            raise create_row_limit_error(self._max_rows)


def _name_values(names: tuple[str, ...], rows: list[Any]) -> Frame:
    if not set(map(type, rows)) <= {list} or not set(map(len, rows)) <= {len(names)}:
        raise MessageRejectedError(
            f"has a row that does not have {len(names)} values, one for each name in columns"
        )
    return Frame(names, rows)


def _join_frames(first: Frame, second: Frame) -> Frame:
    pairs = zip(first.to_dicts(), second.to_dicts(), strict=True)
    return Frame(None, [second_row | first_row for first_row, second_row in pairs])


def _broadcast_value(value: object, row_count: int) -> Sequence[object]:
    if row_count > 1 and isinstance(value, str) and len(value) > _MAX_BROADCAST_CHARACTERS:
        raise MessageRejectedError(
            f"has one string of over {_MAX_BROADCAST_CHARACTERS} characters for all its rows; "
            "give each row its own",
            "too_large",
        )
    return [value] * row_count
