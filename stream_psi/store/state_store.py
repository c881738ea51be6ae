"""The store's entry point, and the only module that writes a stream's state."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, select, update

from stream_psi import clock
from stream_psi.baselines.diff import diff_baselines
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.baselines.serde import deserialize_baseline
from stream_psi.drift.policy import Policy
from stream_psi.drift.scorer import Scorer
from stream_psi.store import migrations, serde
from stream_psi.store.database import Database, StoreUnavailableError, upsert
from stream_psi.store.schema import documents, store_metadata, streams, window_stores
from stream_psi.store.sql_window_store import get_window_store_id, open_window_stores
from stream_psi.streaming import replacement
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.window_operator import WindowOperator
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts

type _StreamRow = Row[*tuple[Any, ...]]

_MAX_CACHED_SCORERS = 2_048
_SELECT_VERSION = select(store_metadata.c.schema_version)
_SELECT_STREAM = select(streams.c.state, streams.c.policy_version, streams.c.tended_ms).where(
    streams.c.id == bindparam("stream_id")
)
_LOCK_STREAM = _SELECT_STREAM.with_for_update()
_UPDATE_STREAM = update(streams).where(streams.c.id == bindparam("stream_id"))


class StateStore:
    """A database of streams. It is thread-safe, and connects on first use.

    Args:
        url: The config's `store.url`.
        read_only: Whether to refuse writes.
        timeouts: The policy lease and the database timeouts.
    """

    def __init__(
        self, url: str, *, read_only: bool = False, timeouts: Timeouts = DEFAULT_TIMEOUTS
    ) -> None:
        self.database = Database(url, read_only=read_only, timeouts=timeouts)
        self._policy_lease_ms = timeouts.policy_lease_s * 1000
        self._scorers: dict[tuple[str, str], Scorer] = {}

    def register(self, spec: MonitorSpec, now_ms: int, *, activate: bool = True) -> str:
        """Create or migrate the tables, insert the rows of `spec`, and return the store's id.

        Args:
            spec: The monitor.
            now_ms: The processing time.
            activate: Whether to put `spec` in force even if its stream exists. All workers then
                score with its policy, so that replicas agree during a rolling deploy.
        """
        with self.database.begin_exclusive() as connection:
            store_id = migrations.migrate_schema(connection, self.database.name)
            document_rows = [
                {
                    "id": spec.baseline.id,
                    "content": msgspec.json.encode(spec.baseline.to_document()).decode(),
                },
                {"id": spec.policy.version, "content": json.dumps(spec.policy.content)},
            ]
            upsert(connection, documents, document_rows, replace=False)
            stream = connection.execute(_LOCK_STREAM, {"stream_id": spec.stream_id}).first()
            window_rows = [
                {
                    "id": get_window_store_id(spec, name),
                    "stream_id": spec.stream_id,
                    "name": name,
                    "alerts": None,
                }
                for name in spec.windows
            ]
            upsert(connection, window_stores, window_rows, replace=False)
            if activate or not stream:
                self._activate_stream(connection, spec, stream, now_ms)
        return store_id

    def update_state(
        self, spec: MonitorSpec, transition: Callable[[StreamState], None]
    ) -> StreamState:
        """Apply `transition` to the stream's state in one transaction, and return the new state."""
        with self.lock_state(spec) as (_, state, _):
            transition(state)
        return state

    @contextmanager
    def lock_state(self, spec: MonitorSpec) -> Iterator[tuple[Connection, StreamState, Scorer]]:
        """Lock the stream, and store its state at the end of the transaction.

        Only for this package's modules, which also write other tables. Yields the transaction,
        the state and a scorer with the policy in force.
        """
        with self.database.begin_write() as connection:
            stream = self._read_stream(connection, spec, lock=True)
            policy_version = stream.policy_version
            changes: dict[str, object] = {}
            # Without the lease, a deploy that was rolled back would leave its policy in force.
            if policy_version == spec.policy.version or self._has_lease_expired(stream):
                policy_version = spec.policy.version
                changes = {"policy_version": policy_version, "tended_ms": clock.now_ms()}
            state = serde.deserialize_state(stream.state)
            scorer = self.get_scorer(connection, spec.baseline.id, policy_version, spec.baseline)
            yield connection, state, scorer
            changes |= {"stream_id": spec.stream_id, "state": serde.serialize_state(state)}
            connection.execute(_UPDATE_STREAM, changes)

    def read_state(self, spec: MonitorSpec) -> StreamState:
        """Return the stream's state, in a transaction of its own."""
        with self.database.begin_read() as connection:
            return self.load_state(connection, spec)[0]

    def load_state(self, connection: Connection, spec: MonitorSpec) -> tuple[StreamState, Scorer]:
        """Return the stream's state, and a scorer with the policy in force."""
        stream = self._read_stream(connection, spec, lock=False)
        scorer = self.get_scorer(connection, spec.baseline.id, stream.policy_version, spec.baseline)
        return serde.deserialize_state(stream.state), scorer

    def get_scorer(
        self,
        connection: Connection,
        baseline_id: str,
        policy_version: str,
        baseline: FrozenBaseline | None = None,
    ) -> Scorer:
        """Return a cached scorer for a stored baseline and policy.

        Args:
            connection: An open transaction.
            baseline_id: The baseline's id.
            policy_version: The policy's version.
            baseline: That baseline, if the caller has it, which saves parsing it.
        """
        key = (baseline_id, policy_version)
        if (scorer := self._scorers.get(key)) is None:
            if baseline is None:
                content = _read_document(connection, baseline_id)
                baseline = deserialize_baseline(content, self.database.name)
            policy = Policy.model_validate_json(_read_document(connection, policy_version))
            scorer = Scorer(baseline, policy)
            if len(self._scorers) >= _MAX_CACHED_SCORERS:
                self._scorers.clear()
            self._scorers[key] = scorer
        return scorer

    def close(self) -> None:
        self.database.close()

    def _read_stream(self, connection: Connection, spec: MonitorSpec, *, lock: bool) -> _StreamRow:
        statement = _LOCK_STREAM if lock else _SELECT_STREAM
        stream = connection.execute(statement, {"stream_id": spec.stream_id}).first()
        # Checked after the lock, which a migration also takes. An older release would drop the
        # state fields that it does not know.
        version = connection.execute(_SELECT_VERSION).scalar_one()
        name = self.database.name
        if version != migrations.get_latest_version():
            raise StoreUnavailableError(migrations.format_version_mismatch(name, version))
        if stream is None:
            raise StoreUnavailableError(f"{name} does not hold monitor {spec.name} yet")
        return stream

    def _has_lease_expired(self, stream: _StreamRow) -> bool:
        return bool(clock.now_ms() - stream.tended_ms > self._policy_lease_ms)

    def _activate_stream(
        self, connection: Connection, spec: MonitorSpec, stream: _StreamRow | None, now_ms: int
    ) -> None:
        state = serde.deserialize_state(stream.state) if stream else StreamState(created_ms=now_ms)
        query = select(streams).where(streams.c.monitor == spec.name)
        previous = connection.execute(query.order_by(streams.c.claimed_ms.desc()).limit(1)).first()
        # One more replica of a stream that is being counted replaces nothing.
        is_running = stream is not None and not self._has_lease_expired(stream)
        if previous and previous.id != spec.stream_id and not is_running:
            self._replace_stream(connection, spec, state, previous, now_ms)
        row = {
            "id": spec.stream_id,
            "monitor": spec.name,
            "baseline_id": spec.baseline.id,
            "policy_version": spec.policy.version,
            "timezone": spec.time.timezone,
            "retention_ms": spec.retention_ms,
            "claimed_ms": max(now_ms, previous.claimed_ms + 1 if previous else 0),
            "tended_ms": clock.now_ms(),
            "state": serde.serialize_state(state),
        }
        upsert(connection, streams, [row])

    def _replace_stream(
        self,
        connection: Connection,
        spec: MonitorSpec,
        state: StreamState,
        previous: _StreamRow,
        now_ms: int,
    ) -> None:
        """Let `state` and its windows inherit from the stream in the row `previous`."""
        previous_scorer = self.get_scorer(connection, previous.baseline_id, previous.policy_version)
        previous_state = serde.deserialize_state(previous.state)
        diff = diff_baselines(previous_scorer.baseline, spec.baseline)
        replacement.replace_stream(state, previous_state, diff, now_ms)

        shared_windows = {
            name: window
            for name, window in spec.windows.items()
            if spec.get_window_id(name) in previous_state.windows
        }
        spec = replace(spec, windows=shared_windows)
        previous_spec = replace(spec, stream_id=previous.id, baseline=previous_scorer.baseline)
        stores = open_window_stores(connection, spec)
        previous_stores = open_window_stores(connection, previous_spec)
        scorer = self.get_scorer(connection, spec.baseline.id, spec.policy.version, spec.baseline)
        windows = WindowOperator(spec, scorer, state, stores.__getitem__).windows
        previous_windows = WindowOperator(
            previous_spec, previous_scorer, previous_state, previous_stores.__getitem__
        ).windows
        for name, window in windows.items():
            window.inherit(previous_windows[name], diff)
            stores[name].flush()


def _read_document(connection: Connection, document_id: str) -> str:
    query = select(documents.c.content).where(documents.c.id == document_id)
    return str(connection.execute(query).scalar_one())
