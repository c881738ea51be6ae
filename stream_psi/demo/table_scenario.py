"""A user's table as a demo: its first quarter is the baseline, and then all of it is played."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stream_psi import clock
from stream_psi.baselines.fitting.fit import FitOptions, FitResult, fit_baseline
from stream_psi.config import MonitorConfig
from stream_psi.data import timezones
from stream_psi.data.batch import ColumnType, IntArray, RowBatch
from stream_psi.data.durations import parse_interval
from stream_psi.data.timestamps import parse_timestamps
from stream_psi.demo.scenario import Scenario, ScheduledMessage
from stream_psi.errors import InputError
from stream_psi.sources.kafka.table_publisher import encode_in_time_order
from stream_psi.streaming.local_aggregator import MAX_FUTURE_MS
from stream_psi.streaming.windows.spec import TimeSpec
from stream_psi.tables.base import Table

_PERIODS = ("1d", "1s", "10s", "1m", "15m", "1h", "1w", "30d", "90d")  # In order of preference.
_MIN_WINDOW_ROWS = 300
_MIN_WINDOWS = 4
_DEFAULT_WINDOW_COUNT = 16
_MAX_WINDOWS = 400


@contextmanager
def open_table_scenario(table: Table, options: FitOptions, replay_s: float) -> Iterator[Scenario]:
    """Yield a scenario that plays `table` in time order.

    Args:
        table: The rows.
        options: How to fit the baseline, and which column holds the times.
        replay_s: The time over which the rows are spread, if the service keeps up.
    """
    options = options.resolve_column_names(table.column_names, table.name)
    time = TimeSpec(field=options.time_field, timezone=options.timezone)
    monitor = MonitorConfig(topic="table", baseline=Path(), time=time)
    with encode_in_time_order(table, monitor, (), time.field) as (times_ms, messages):
        row_count = len(times_ms)
        if not row_count:
            raise InputError(f"{table.name} has no rows")
        if times_ms[-1] > clock.now_ms() + MAX_FUTURE_MS:
            latest = timezones.format_timestamp(int(times_ms[-1]), time.zone)
            raise InputError(
                f"{table.name} reaches {latest}, in the future; check --time-field, or leave it out"
            )
        last_index = row_count // 4
        fit = _fit_first_rows(table, options, time, last_index, int(times_ms[last_index]))
        extent = "at the top"
        if time.field:
            extent = f"up to {timezones.format_timestamp(int(times_ms[last_index]), time.zone)}"
        sentences = [
            f"{table.name}: the {fit.baseline.row_count:,} rows {extent} are the baseline, "
            f"and all {row_count:,} are played"
        ]
        if skipped := [name for name in fit.skipped if name != time.field]:
            sentences.append(f"Left out: {', '.join(skipped)}")
        description = ". ".join([*sentences, *fit.notes]) + "."
        settings = {
            "time": {
                "field": time.field,
                "timezone": time.timezone,
                "lateness": "0s",
                "idle_after": "3s",
            },
            "windows": _choose_window(times_ms),
        }

        def generate_messages() -> Iterator[ScheduledMessage]:
            for index, (payload, _) in enumerate(messages):
                timestamp_ms = max(int(times_ms[index]), 0)
                yield ScheduledMessage(replay_s * index / row_count, payload, timestamp_ms)

        yield Scenario(
            "table", description, fit.baseline, settings, "36500d", generate_messages, row_count
        )


def _fit_first_rows(
    table: Table, options: FitOptions, time: TimeSpec, last_index: int, last_time_ms: int
) -> FitResult:
    """Fit the rows up to `last_time_ms`, or without a time field up to `last_index`."""
    schema: dict[str, ColumnType] = dict.fromkeys(table.column_names, "any")
    if time.field:
        schema[time.field] = "time"
    table_indices: list[IntArray] = []  # Of the fitted rows, for error messages.

    def read_batches() -> Iterator[RowBatch]:
        table_indices.clear()
        start = 0
        for batch in table.read(schema):
            indices = np.arange(start, start + batch.row_count)
            start += batch.row_count
            is_fitted = indices <= last_index
            if time.field:
                is_fitted = parse_timestamps(batch.columns[time.field], time.zone) <= last_time_ms
            if is_fitted.any():
                table_indices.append(indices[is_fitted])
                yield batch.filter(is_fitted)

    return fit_baseline(
        read_batches,
        options,
        source=table.name,
        format_location=lambda index: table.format_row_location(
            np.concatenate(table_indices)[index]
        ),
    )


def _choose_window(times_ms: IntArray) -> dict[str, Any]:
    """Return days if they suit, else the shortest period with enough rows, else a row count."""
    row_count = len(times_ms)
    outlier_count = row_count // 100
    span_ms = int(times_ms[-1 - outlier_count] - times_ms[outlier_count])
    max_count = min(_MAX_WINDOWS, max(row_count // _MIN_WINDOW_ROWS, _DEFAULT_WINDOW_COUNT))
    for period in _PERIODS:
        if _MIN_WINDOWS <= span_ms / parse_interval(period).amount <= max_count:
            return {"daily" if period == "1d" else f"every_{period}": {"every": period}}
    size = max(row_count // _DEFAULT_WINDOW_COUNT, 10)
    return {f"per_{size}": {"rows": size}}
