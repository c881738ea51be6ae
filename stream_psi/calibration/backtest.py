"""Replays a table through a monitor's windows, under any policy or with its rows permuted."""

from collections.abc import Iterable, Iterator, Sequence
from copy import replace

from stream_psi.calibration.alert_volume import AlertSeries, AlertTimeline
from stream_psi.calibration.permutation import RowPermuter
from stream_psi.calibration.score_series import ScoreSeries, collect_series
from stream_psi.calibration.table_counter import TableCounter
from stream_psi.data.batch import RowBatch
from stream_psi.data.column_names import match_columns
from stream_psi.data.durations import parse_interval
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.policy import Policy
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer
from stream_psi.errors import InputError
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import END_OF_TIME, TriggerContext
from stream_psi.streaming.window_operator import WindowOperator
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.spec import DEFAULT_WINDOWS, WindowSpec
from stream_psi.tables.base import ProgressCallback, Table
from stream_psi.tables.prefetch import prefetch

_ONE_HOUR = parse_interval("1h")


class Backtest:
    """Reads and counts the table when it is constructed.

    Args:
        spec: The monitor.
        table: The rows, in any order.
        time_field: The column or columns of event times. None means the monitor's `time.field`.
            A monitor with only `rows` windows needs none.
        now_ms: The current time.
        progress: Receives the share of the table that has been read.

    Attributes:
        spec: The monitor, without a default window that the table's times cannot support.
        has_times: False if the rows were taken in file order.
        aggregate: The counts of all windows but the sudden ones, which are counted day by day.
        notes: Messages about what was left out.
    """

    def __init__(
        self,
        spec: MonitorSpec,
        table: Table,
        time_field: str | None,
        now_ms: int,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.spec = spec
        self._now_ms = now_ms
        self._sudden_results: dict[tuple[str, str], list[WindowResult]] = {}
        time_field = time_field or _get_configured_time_field(spec, table)
        self.has_times = time_field is not None
        self._counter = TableCounter(_drop_sudden_windows(spec), table, time_field, now_ms)
        self._counter.count_table(progress)
        self.aggregate = self._counter.aggregate
        self.notes = self._counter.notes
        if self.has_times and not self._counter.resolution.supports(_ONE_HOUR):
            self._drop_subdaily_windows(f"{table.name}: {time_field!r} holds dates")
        if self._counter.resolution.interval.is_months and len(self._counter.cells.row_counts) > 1:
            self.notes += [
                f"{table.name}: {time_field!r} holds months, so window {name} puts each month in "
                "its first period; use every: 1mo"
                for name, window in self.spec.windows.items()
                if window.every and not window.every.is_months
            ]

    def iter_results(self) -> Iterator[MonitorResult]:
        """Yield every result, window by window and oldest first."""
        spec = self.spec
        scorer = Scorer(spec.baseline, spec.policy)
        for name in spec.windows:
            for result in self._replay_window(spec, scorer, name, self.aggregate):
                if not self.has_times:
                    result = replace(result, start_ms=None, end_ms=None, drift_since_ms=None)
                yield MonitorResult(spec.name, name, spec.time.zone, scorer, result)

    def compute_series(
        self, policy: Policy | None = None, segment: int | None = None
    ) -> list[ScoreSeries]:
        """Return each window's scores and alert levels.

        Args:
            policy: None means the monitor's.
            segment: A segment's index, or None for all segments.
        """
        spec = replace(self.spec, policy=policy or self.spec.policy)
        return self._collect_series(spec, self.aggregate, segment)

    def compute_permuted_series(self, segment: int | None = None) -> list[ScoreSeries]:
        """Return the series of all windows but the sudden ones, with the rows permuted in time."""
        permuter = RowPermuter(self._counter.cells, self.aggregate)
        aggregate = permuter.permute(self._counter.binned_table)
        return self._collect_series(_drop_sudden_windows(self.spec), aggregate, segment)

    def build_timeline(self, all_series: Sequence[ScoreSeries]) -> AlertTimeline:
        """Return the timeline of a result of `compute_series` or `compute_permuted_series`."""
        spec = self.spec
        alerts = [AlertSeries.from_scores(series, spec.policy.min_rows) for series in all_series]
        if all(series.spec.kind == "sudden" for series in all_series):
            days = sorted(set((self._counter.cells.starts_ms // DAY_MS).tolist()))
            day_ends_ms = [(day + 1) * DAY_MS for day in days]
            alerts.append(AlertSeries.create_clock(day_ends_ms, spec.baseline.layout.feature_count))
        return AlertTimeline(alerts, spec.time.zone)

    def _drop_subdaily_windows(self, cause: str) -> None:
        """Drop the default sudden window, and reject any other that is shorter than a day."""
        windows = {}
        for name, window in self.spec.windows.items():
            if not _is_subdaily(window):
                windows[name] = window
            elif window == DEFAULT_WINDOWS["sudden"] and len(self.spec.windows) > 1:
                self.notes.append(f"{cause}, so window {name} was left out")
            else:
                raise InputError(
                    f"{cause} with no time of day, so window {name} (every {window.every}) would "
                    "put each day in its first period; add the time's column to --time-field, "
                    "as in date,hour, or choose a daily window with --window"
                )
        self.spec = replace(self.spec, windows=windows)

    def _collect_series(
        self, spec: MonitorSpec, aggregate: LocalAggregate, segment: int | None
    ) -> list[ScoreSeries]:
        scorer = Scorer(spec.baseline, spec.policy)
        return [
            collect_series(
                scorer, name, window, self._replay_window(spec, scorer, name, aggregate), segment
            )
            for name, window in spec.windows.items()
        ]

    def _replay_window(
        self, spec: MonitorSpec, scorer: Scorer, name: str, aggregate: LocalAggregate
    ) -> Iterator[WindowResult]:
        spec = replace(spec, windows={name: spec.windows[name]})
        if spec.windows[name].kind != "sudden":
            # A replay modifies the accumulators that it is given, but never their arrays.
            copies = {key: replace(value) for key, value in aggregate.accumulators[name].items()}
            return self._fire(spec, scorer, [replace(aggregate, accumulators={name: copies})])
        # These results are few and slow to compute, so each policy's are kept.
        if (key := (name, spec.policy.version)) not in self._sudden_results:
            days = prefetch(self._count_by_day(spec))
            self._sudden_results[key] = list(self._fire(spec, scorer, days))
        return iter(self._sudden_results[key])

    def _fire(
        self, spec: MonitorSpec, scorer: Scorer, aggregates: Iterable[LocalAggregate]
    ) -> Iterator[WindowResult]:
        operator = WindowOperator(spec, scorer, StreamState(), lambda _: InMemoryWindowStore())
        for part in aggregates:
            operator.merge_aggregate(part, self._now_ms)
            for _, result in operator.fire_windows(TriggerContext.create_final(self._now_ms)):
                yield result

    def _count_by_day(self, spec: MonitorSpec) -> Iterator[LocalAggregate]:
        """Count one day at a time, since a year of panes would not fit in memory."""
        aggregator = LocalAggregator(spec)
        for day_batches in self._counter.binned_table.iter_days():
            aggregator.reset(StreamState(watermark_ms=-END_OF_TIME))
            for binned, times_ms in day_batches:
                rows = RowBatch(len(times_ms), {})
                aggregator.add_batch(rows, times_ms, self._now_ms, binned=binned)
            yield aggregator.aggregate


def _get_configured_time_field(spec: MonitorSpec, table: Table) -> str | None:
    needs_times = any(window.kind != "rows" for window in spec.windows.values())
    time_field = spec.time.field
    if needs_times and not time_field:
        raise InputError(
            f"monitor {spec.name} takes its times from Kafka; "
            "name the table's column with --time-field"
        )
    if needs_times or (time_field and match_columns(time_field, table.column_names)):
        return time_field
    return None


def _drop_sudden_windows(spec: MonitorSpec) -> MonitorSpec:
    windows = {name: window for name, window in spec.windows.items() if window.kind != "sudden"}
    return replace(spec, windows=windows)


def _is_subdaily(window: WindowSpec) -> bool:
    return bool(window.every and not window.every.is_months and window.every.amount < DAY_MS)
