"""A window store in SQL. It reads rows on demand, and writes all changes in `flush`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

from sqlalchemy import Connection, Executable, Table, Text, bindparam, delete, select, update

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.drift.result import WindowResult
from stream_psi.storage_format import ACCUMULATOR_COLUMNS, compute_window_store_id
from stream_psi.store import serde
from stream_psi.store.database import upsert
from stream_psi.store.explanations import request_explanations
from stream_psi.store.schema import accumulators, results, window_stores, window_values
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata
from stream_psi.streaming.alerts.state import WindowAlertState
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.window_store import InMemoryWindowStore

_MAX_KEYS_PER_STATEMENT = 500
_MAX_INDEX = 2**63 - 1

# Statements are built once, because building one costs more than executing it.
_STORE_ID = bindparam("store_id", type_=Text)
_KEYS = bindparam("keys", type_=Text, expanding=True)
_METADATA_COLUMNS = [accumulators.c[name] for name in ACCUMULATOR_COLUMNS.values()]
_SELECT_METADATA = select(*_METADATA_COLUMNS).where(
    accumulators.c.book_id == _STORE_ID,
    accumulators.c.position > bindparam("after"),
    accumulators.c.position <= bindparam("through"),
)
_SELECT_ACCUMULATORS = select(
    *_METADATA_COLUMNS, accumulators.c.counts, accumulators.c.slice_counts
).where(accumulators.c.book_id == _STORE_ID, accumulators.c.key.in_(_KEYS))
_SELECT_CONTENT = {
    table: select(table.c.key, table.c.content).where(
        table.c.book_id == _STORE_ID, table.c.key.in_(_KEYS)
    )
    for table in (results, window_values)
}
_DELETE = {
    table: delete(table).where(table.c.book_id == _STORE_ID, table.c.key.in_(_KEYS))
    for table in (accumulators, results, window_values)
}
_SELECT_ALERTS = select(window_stores.c.alerts).where(window_stores.c.id == _STORE_ID)
_UPDATE_ALERTS = update(window_stores).where(window_stores.c.id == _STORE_ID)


def get_window_store_id(spec: MonitorSpec, window_name: str) -> str:
    """Return the `book_id` of one of the monitor's windows."""
    return compute_window_store_id(spec.stream_id, spec.get_window_id(window_name))


def open_window_stores(connection: Connection, spec: MonitorSpec) -> dict[str, SqlWindowStore]:
    """Return a store for each of the monitor's windows, by window name."""
    return {
        name: SqlWindowStore(connection, get_window_store_id(spec, name), spec.baseline)
        for name in spec.windows
    }


class SqlWindowStore(InMemoryWindowStore):
    """The base class holds this transaction's changes, which hide the stored rows.

    Args:
        connection: An open transaction.
        window_store_id: From `get_window_store_id`.
        baseline: If given, `flush` requests an explanation for each page.
    """

    def __init__(
        self, connection: Connection, window_store_id: str, baseline: FrozenBaseline | None = None
    ) -> None:
        super().__init__()
        self._connection = connection
        self._baseline = baseline
        self.id = window_store_id

    def list_metadata(
        self, after: int | None = None, through: int | None = None
    ) -> Sequence[AccumulatorMetadata]:
        parameters = {
            "store_id": self.id,
            "after": -_MAX_INDEX if after is None else after,
            "through": _MAX_INDEX if through is None else through,
        }
        stored = [
            AccumulatorMetadata(**dict(zip(ACCUMULATOR_COLUMNS, row, strict=True)))
            for row in self._connection.execute(_SELECT_METADATA, parameters)
            if row.key not in self._accumulators
        ]
        return [*stored, *super().list_metadata(after, through)]

    def get_accumulators(self, keys: Iterable[str]) -> dict[str, Accumulator]:
        keys = list(keys)
        matches = super().get_accumulators(keys)
        rows = self._select_unchanged(_SELECT_ACCUMULATORS, keys, self._accumulators)
        for *metadata, counts, slice_counts in rows:
            accumulator = Accumulator(
                **dict(zip(ACCUMULATOR_COLUMNS, metadata, strict=True)),
                counts=serde.deserialize(counts),
                slice_counts=None if slice_counts is None else serde.deserialize(slice_counts),
            )
            matches[accumulator.key] = accumulator
        return matches

    def get_results(self, keys: Iterable[str]) -> dict[str, WindowResult]:
        keys = list(keys)
        rows = self._select_unchanged(_SELECT_CONTENT[results], keys, self._results)
        stored = {key: serde.deserialize_result(content) for key, content in rows}
        return super().get_results(keys) | stored

    def get_value(self, key: str) -> Any:
        rows = list(self._select_unchanged(_SELECT_CONTENT[window_values], [key], self._values))
        return serde.deserialize(rows[0].content) if rows else super().get_value(key)

    def get_alert_state(self) -> WindowAlertState | None:
        if self._alert_state is not None:
            return self._alert_state
        content = self._connection.execute(_SELECT_ALERTS, {"store_id": self.id}).scalar()
        return serde.deserialize_alert_state(content) if content else None

    def flush(self) -> None:
        """Write all changes. The caller commits."""
        accumulator_rows = [
            _to_accumulator_row(accumulator)
            for accumulator in self._accumulators.values()
            if accumulator
        ]
        result_rows = [
            {
                "key": key,
                "position": result.window_index,
                "end_ms": result.end_ms,
                "content": serde.serialize(result),
            }
            for key, result in self._results.items()
            if result
        ]
        value_rows = [
            {"key": key, "content": serde.serialize(value)}
            for key, value in self._values.items()
            if value is not None
        ]
        self._write_table(accumulators, self._accumulators, accumulator_rows)
        self._write_table(results, self._results, result_rows)
        self._write_table(window_values, self._values, value_rows)
        for key, result in self._results.items():
            if result and self._baseline:
                request_explanations(self._connection, self.id, self._baseline, key, result)
        if self._alert_state:
            parameters = {"store_id": self.id, "alerts": serde.serialize(self._alert_state)}
            self._connection.execute(_UPDATE_ALERTS, parameters)

    def _delete(self, entries: dict[str, Any], key: str) -> None:
        entries[key] = None  # A tombstone, which hides the stored row until `flush` deletes it.

    def _write_table(
        self, table: Table, changes: Mapping[str, object], rows: list[dict[str, Any]]
    ) -> None:
        deleted_keys = (key for key, value in changes.items() if value is None)
        for keys in batched(deleted_keys, _MAX_KEYS_PER_STATEMENT, strict=False):
            self._connection.execute(_DELETE[table], {"store_id": self.id, "keys": keys})
        upsert(self._connection, table, [row | {"book_id": self.id} for row in rows])

    def _select_unchanged(
        self, statement: Executable, keys: list[str], changes: Mapping[str, object]
    ) -> Iterator[Any]:
        unchanged_keys = (key for key in keys if key not in changes)
        for chunk in batched(unchanged_keys, _MAX_KEYS_PER_STATEMENT, strict=False):
            yield from self._connection.execute(statement, {"store_id": self.id, "keys": chunk})


def _to_accumulator_row(accumulator: Accumulator) -> dict[str, Any]:
    row = {column: getattr(accumulator, name) for name, column in ACCUMULATOR_COLUMNS.items()}
    slice_counts = accumulator.slice_counts
    row["counts"] = serde.serialize(accumulator.counts)
    row["slice_counts"] = None if slice_counts is None else serde.serialize(slice_counts)
    return row
