"""What one monitor reads from each message, resolved once from its config."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import ColumnType
from stream_psi.data.value_parser import INVALID, InvalidValueError, ValueParser
from stream_psi.errors import InputError
from stream_psi.formats.field_path import FieldPath, FieldReference, Lookup, parse_field_reference

# A KServe body is always an envelope, and its rows are under no one key. This stands for that key.
_KSERVE_ROWS_PATH = ("\0rows",)
_PARSER = ValueParser()


class Condition:
    """One entry of `where`.

    Args:
        lookup: The locations of the value to test.
        allowed: The entry's value or list of values. None allows a null or absent field.
    """

    def __init__(self, lookup: Lookup, allowed: object) -> None:
        self.lookup = lookup
        self.values: list[object] = allowed if isinstance(allowed, list) else [allowed]
        self.levels = frozenset(map(to_condition_level, self.values))
        self.is_on_header = lookup[0].scope == "header"


def to_condition_level(value: object) -> object:
    """Return the form in which `where` compares `value`, so that 2, 2.0 and "2" are equal."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    try:
        level = _PARSER.parse_level(value)
    except InvalidValueError:
        return INVALID
    # `region: NA` matches that text, and not every message without a region.
    return value.strip() if level is None and isinstance(value, str) else level


class MonitorQuery:
    """The columns and conditions of one monitor, as locations in a message.

    Args:
        monitor: Supplies `fields`, `rows_at`, `where` and the time field.
        schema: The columns to read.
        segment_column: A column of `schema` whose presence does not make a row a prediction.
        extra_fields: More columns to read, which have no effect on the choice of rows.

    Raises:
        InputError: A path is not valid.
    """

    def __init__(
        self,
        monitor: MonitorConfig,
        schema: Mapping[str, ColumnType],
        segment_column: str | None = None,
        extra_fields: Sequence[str] = (),
    ) -> None:
        self.monitor = monitor
        self.schema = schema
        self.rows_path = (
            _KSERVE_ROWS_PATH if monitor.format == "kserve" else parse_rows_path(monitor)
        )
        self._fields = {
            name: _parse_config_path(f"fields.{name}", text)
            for name, text in monitor.fields.items()
        }
        # An envelope often gives one time or batch id for all of its rows.
        metadata_names = {monitor.time.field, *(spec.batch for spec in monitor.windows.values())}
        self.lookups = {name: self._resolve(name, name in metadata_names) for name in schema}
        self.time_lookup = self._resolve(monitor.time.field, True) if monitor.time.field else None
        self.conditions = [
            Condition(self._resolve(key, True), allowed) for key, allowed in monitor.where.items()
        ]
        self.extra_lookups = {
            name: self._resolve(name, name.startswith(("$", "header:"))) for name in extra_fields
        }
        features = {
            name: paths
            for name, lookup in self.lookups.items()
            if name not in metadata_names and (paths := _get_row_paths(lookup))
        }
        # A heartbeat may carry the segment, or the keys that `where` tests.
        tested_paths = {_get_row_paths(condition.lookup) for condition in self.conditions}
        distinctive_paths = [
            paths
            for name, paths in features.items()
            if name != segment_column and paths not in tested_paths
        ]
        # For each feature, the paths at which a row may hold it.
        self.feature_paths = tuple(distinctive_paths or features.values())

    def iter_typed_lookups(self) -> Iterator[tuple[Lookup, ColumnType]]:
        """Yield each lookup except those of `extra_fields`, with how its values are parsed."""
        for name, lookup in self.lookups.items():
            yield lookup, self.schema[name]
        for condition in self.conditions:
            yield condition.lookup, "level"
        if self.time_lookup:
            yield self.time_lookup, "time"

    def _resolve(self, name: str, is_metadata: bool) -> Lookup:
        if name in self._fields:
            references = [self._fields[name]]
        else:
            # A name is a key before it is a path: a column may be named sepal.width or header:x.
            references = [FieldReference("row", (name,))]
            with suppress(ValueError):
                reference = parse_field_reference(name)
                if reference.scope == "row":
                    references.append(reference)
                elif is_metadata:
                    references = [reference]
        if is_metadata and references[-1].scope == "row":
            references.append(FieldReference("message", references[-1].path))
        return tuple(dict.fromkeys(map(self._relativize, references)))

    def _relativize(self, reference: FieldReference) -> FieldReference:
        """Convert an absolute path that passes through `rows_at` to a path from the row."""
        scope, path = reference
        depth = len(self.rows_path)
        if scope == "message" and len(path) > depth and path[:depth] == self.rows_path:
            return FieldReference("row", path[depth:])
        return reference


def parse_rows_path(monitor: MonitorConfig) -> FieldPath:
    """Return the monitor's `rows_at`, which is empty if the message is itself the row."""
    if monitor.rows_at is None:
        return ()
    scope, path = _parse_config_path("rows_at", monitor.rows_at)
    if scope == "header":
        raise InputError(
            "rows_at: rows cannot be in a header; give a path such as payload or payload.after"
        )
    return path


def _parse_config_path(config_key: str, text: str) -> FieldReference:
    try:
        return parse_field_reference(text)
    except ValueError as error:
        raise InputError(f"{config_key}: {text!r} {error}") from None


def _get_row_paths(lookup: Lookup) -> tuple[FieldPath, ...]:
    return tuple(path for scope, path in lookup if scope == "row")
