"""The parts of a KServe body, and the settings that say which of them a monitor reads."""

from typing import Any, NamedTuple, Self

from stream_psi.formats.query import MonitorQuery

REQUEST_KEYS = ("instances", "inputs")
RESPONSE_KEYS = ("predictions", "outputs")


class BodySettings(NamedTuple):
    """All that determines which rows a body has for a monitor.

    Attributes:
        columns: The names of positional values.
        feature_keys: For each feature, the keys of a row under which it may be.
        read_keys: All keys of a row that are read.
        scalar_keys: Those whose value is read as one scalar.
        selects_responses: Whether `where` selects responses by their CloudEvents type.
        selects_component: Whether `where` tests the KServe component that logged the message.
    """

    columns: tuple[str, ...]
    feature_keys: frozenset[frozenset[str]]
    read_keys: frozenset[str]
    scalar_keys: frozenset[str]
    selects_responses: bool
    selects_component: bool

    @classmethod
    def from_query(cls, query: MonitorQuery) -> Self:
        """Return the settings of one monitor."""
        typed_paths = [
            (path, column_type)
            for lookup, column_type in query.iter_typed_lookups()
            for scope, path in lookup
            if scope == "row"
        ]
        read_keys = frozenset(path[0] for path, _ in typed_paths)
        container_keys = {
            path[0] for path, column_type in typed_paths if path[1:] or column_type == "vector"
        }
        conditions = {c.lookup[0].path[-1].lower(): c.values for c in query.conditions}
        return cls(
            columns=tuple(query.monitor.columns),
            feature_keys=frozenset(
                frozenset(path[0] for path in paths) for paths in query.feature_paths
            ),
            read_keys=read_keys,
            scalar_keys=read_keys - container_keys,
            selects_responses=any(
                key.endswith("type") and all(str(value).endswith("response") for value in values)
                for key, values in conditions.items()
            ),
            selects_component=any(key.endswith("component") for key in conditions),
        )


class Frame(NamedTuple):
    """Rows that are sequences of values for `names`, or dicts if `names` is None."""

    names: tuple[str, ...] | None
    rows: list[Any]

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return each row as a dict."""
        if self.names is None:
            return self.rows
        return [dict(zip(self.names, row, strict=True)) for row in self.rows]


def find_content_keys(body: dict[str, Any]) -> tuple[str | None, str | None]:
    """Return the keys under which `body` holds a request's rows and a response's rows."""
    request_key = next(filter(body.__contains__, REQUEST_KEYS), None)
    response_key = next(filter(body.__contains__, RESPONSE_KEYS), None)
    if request_key and response_key == "outputs":
        # A V2 request lists the outputs that it asks for, without data.
        outputs = body["outputs"] if isinstance(body["outputs"], list) else ()
        if not any(isinstance(output, dict) and "data" in output for output in outputs):
            return request_key, None
    return request_key, response_key
