"""stream-psi with its default windows and policy, through the operator that the service runs."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
import pandas as pd

from benchmarks.alerts.faults import Trial
from benchmarks.alerts.measures import MISSED, Measurement, compute_pages_per_month
from benchmarks.alerts.streams import TIME_FIELD, Stream
from stream_psi.data.batch import RowBatch
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS
from stream_psi.drift.policy import Policy
from stream_psi.drift.scorer import Scorer, Status
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import EndOffsets, TriggerContext, advance_watermark
from stream_psi.streaming.window_operator import WindowOperator
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.spec import DEFAULT_WINDOWS, TimeSpec
from stream_psi.tables.dataframe import open_dataframe
from stream_psi.tables.operations import compare_table

_CHECKPOINT_INTERVAL_MS = 10_000
_LIVE_LEAD_MS = MINUTE_MS

# For each window: whether each feature is at `page`, by the end of each result.
type Levels = dict[str, dict[int, np.ndarray]]


class _Replay:
    """A monitor's state in memory, which can be forked."""

    def __init__(self, spec: MonitorSpec) -> None:
        self._spec = spec
        self._scorer = Scorer(spec.baseline, spec.policy)
        self._aggregator = LocalAggregator(spec)
        self._state = StreamState()
        self._stores = {name: InMemoryWindowStore() for name in spec.windows}

    def fork(self) -> _Replay:
        shared = (self._spec, self._scorer, self._aggregator)
        return deepcopy(self, {id(member): member for member in shared})

    def feed(self, frame: pd.DataFrame, end_ms: int) -> Levels:
        """Count `frame` at once, and close the windows that end by `end_ms`."""
        return self._run_checkpoint(frame, end_ms + self._spec.time.lateness, is_live=False)

    def find_page_time_ms(
        self, frame: pd.DataFrame, window_name: str, end_ms: int, features: list[int]
    ) -> float:
        """Return when the service would publish a result that is known to page, or MISSED.

        Around the end of that result, rows arrive at their event times, and the service's own
        watermark closes the window.

        Args:
            frame: The rows that have not been fed.
            window_name: The window of the result.
            end_ms: The end of the result.
            features: The indices of the features of which one must be at `page`.
        """
        position = 0
        for now_ms in range(end_ms - _LIVE_LEAD_MS, end_ms + HOUR_MS, _CHECKPOINT_INTERVAL_MS):
            rows = frame.iloc[position : frame[TIME_FIELD].searchsorted(now_ms, "right")]
            position += len(rows)
            levels = self._run_checkpoint(rows, now_ms, is_live=now_ms > end_ms - _LIVE_LEAD_MS)
            for result_end_ms, is_paging in levels[window_name].items():
                if result_end_ms >= end_ms and is_paging[features].any():
                    return now_ms
        return MISSED

    def _run_checkpoint(self, frame: pd.DataFrame, now_ms: int, is_live: bool) -> Levels:
        spec = self._spec
        self._aggregator.reset(self._state)
        if len(frame):
            columns = {
                name: values.tolist() if values.dtype == object else values.to_numpy()
                for name, values in frame.items()
            }
            self._aggregator.add_batch(RowBatch(len(frame), columns), columns[TIME_FIELD], now_ms)
        operator = WindowOperator(spec, self._scorer, self._state, self._stores.__getitem__)
        operator.merge_aggregate(self._aggregator.aggregate, now_ms)
        context = TriggerContext(now_ms, now_ms, now_ms, 0, True)
        if is_live:
            end_offsets = EndOffsets("m", {0: 0}, now_ms, 0)
            context = advance_watermark(self._state, end_offsets, spec.time.idle_after, now_ms)
        levels: Levels = {name: {} for name in spec.windows}
        for name, result in operator.fire_windows(context):
            levels[name][result.end_ms] = result.alert_level[0] == Status.PAGE
        return levels


def measure_stream_psi(
    stream: Stream, start_ms: int, end_ms: int, trials: Sequence[Trial]
) -> dict[str, Measurement]:
    """Return the measurements of each default window, and of both together.

    Args:
        stream: It is replayed from the end of its baseline.
        start_ms: The start of the part in which pages are counted.
        end_ms: The end of that part.
        trials: In order of onset. Each starts from the state that the unchanged stream led to.
    """
    baseline = stream.baseline.frozen
    time_spec = TimeSpec(timezone=stream.timezone)
    spec = MonitorSpec("m", "m", baseline, time_spec, DEFAULT_WINDOWS, Policy(), 400 * DAY_MS)
    replay = _Replay(spec)
    control: Levels = {name: {} for name in spec.windows}
    delays_ms: dict[str, dict[Trial, float]] = {name: {} for name in spec.windows}
    pending: list[tuple[_Replay, int]] = []
    for day_ms in range(stream.baseline_end_ms, end_ms, DAY_MS):
        pending.append((replay.fork(), day_ms))
        day_end_ms = min(day_ms + DAY_MS, end_ms)
        for name, levels in replay.feed(stream.select_rows(day_ms, day_end_ms), day_end_ms).items():
            control[name] |= levels
        if len(pending) == 2:  # `control` now covers the trials of the day before.
            snapshot, snapshot_ms = pending.pop(0)
            for trial in trials:
                if snapshot_ms <= trial.onset_ms < day_ms:
                    for name, delay_ms in _run_trial(stream, trial, snapshot, snapshot_ms, control):
                        delays_ms[name][trial] = delay_ms

    measurements = {}
    for names in (["sudden"], ["daily"], ["sudden", "daily"]):
        closes = [
            {time_ms: level.any() for time_ms, level in control[name].items() if time_ms > start_ms}
            for name in names
        ]
        if "daily" not in names:  # Mark the days, so that an incident pages again on each.
            closes.append(dict.fromkeys([key for key in control["daily"] if key > start_ms], False))
        least_ms = {trial: min(delays_ms[name][trial] for name in names) for trial in trials}
        rate = compute_pages_per_month(closes, stream.timezone, end_ms - start_ms)
        measurements[f"stream-psi, {' and '.join(names)}"] = Measurement(rate, least_ms)
    return measurements


def compute_day_psi(stream: Stream, trial: Trial) -> float:
    """Return the highest PSI of a faulty column over the 24 hours from the onset."""
    frame = trial.inject(stream, trial.onset_ms, trial.onset_ms + DAY_MS)
    comparison = compare_table(stream.baseline.frozen, open_dataframe(frame), Policy())
    reports = comparison.build_report("all")["features"]
    return max(reports[name]["psi"] or 0 for name in trial.columns)


def _run_trial(
    stream: Stream, trial: Trial, snapshot: _Replay, snapshot_ms: int, control: Levels
) -> Iterator[tuple[str, float]]:
    """Yield each window's delay. `snapshot` has been fed the rows before `snapshot_ms`."""
    features = [stream.features.index(name) for name in trial.columns]
    trial_end_ms = trial.onset_ms + DAY_MS
    frame = trial.inject(stream, snapshot_ms, trial_end_ms)
    for name, faulty in snapshot.fork().feed(frame, trial_end_ms).items():
        page_ms = MISSED
        if end_ms := _find_paging_end_ms(trial, features, faulty, control[name]):
            page_ms = snapshot.fork().find_page_time_ms(frame, name, end_ms, features)
        yield name, page_ms - trial.onset_ms


def _find_paging_end_ms(
    trial: Trial, features: list[int], faulty: dict[int, np.ndarray], control: dict[int, np.ndarray]
) -> int | None:
    """Return when a faulty column is first at `page` while the unchanged stream's is not."""

    def is_paging(levels: dict[int, np.ndarray], time_ms: int) -> bool:
        earlier_ms = [end_ms for end_ms in levels if end_ms <= time_ms]
        return bool(earlier_ms) and levels[max(earlier_ms)][features].any()

    for time_ms in sorted(faulty):
        is_in_range = trial.onset_ms < time_ms <= trial.onset_ms + DAY_MS
        if is_in_range and is_paging(faulty, time_ms) and not is_paging(control, time_ms):
            return time_ms
    return None
