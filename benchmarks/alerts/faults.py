"""The faults that are injected, and the seeded choice of their columns and onsets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.alerts.streams import TIME_FIELD, Stream
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS


class FaultInput(NamedTuple):
    values: np.ndarray  # The column, from the onset on.
    baseline_values: pd.Series
    elapsed_ms: np.ndarray
    uniform: np.ndarray  # A random number in [0, 1) for each row.


@dataclass(frozen=True)
class Fault:
    name: str
    column_kind: str  # numeric, categorical, any, or pair for the stream's swapped columns.
    transform: Callable[[FaultInput], np.ndarray] | None = None
    is_core: bool = True  # Whether the targets apply to it.


def _fill_share(share: float, value: object) -> Callable[[FaultInput], np.ndarray]:
    return lambda rows: np.where(rows.uniform < share, value, rows.values)


def _repeat_first_value(rows: FaultInput) -> np.ndarray:
    return np.full(len(rows.values), rows.values[pd.notna(rows.values).argmax()], rows.values.dtype)


def _set_null_for_three_hours(rows: FaultInput) -> np.ndarray:
    return np.where(rows.elapsed_ms < 3 * HOUR_MS, np.nan, rows.values)


def _add_ramp(rows: FaultInput) -> np.ndarray:
    return rows.values + rows.baseline_values.std() * rows.elapsed_ms / DAY_MS


FAULTS = (
    Fault("x60", "numeric", lambda rows: rows.values * 60),
    Fault("x1.6", "numeric", lambda rows: rows.values * 1.6),
    Fault("all null", "any", _fill_share(1, np.nan)),
    Fault("20% null", "any", _fill_share(0.2, np.nan)),
    Fault("30% -999", "numeric", _fill_share(0.3, -999.0)),
    Fault("stuck", "any", _repeat_first_value),
    Fault("+0.5 sd", "numeric", lambda rows: rows.values + rows.baseline_values.std() / 2),
    Fault("20% new level", "categorical", _fill_share(0.2, "new level")),
    Fault("swapped columns", "pair", is_core=False),
    Fault("null for 3 h", "any", _set_null_for_three_hours, is_core=False),
    Fault("30% zero", "numeric", _fill_share(0.3, 0.0), is_core=False),
    Fault("1 sd ramp in 24 h", "numeric", _add_ramp, is_core=False),
)


@dataclass(frozen=True)
class Trial:
    """One fault in one stream. It lasts for a day from `onset_ms`."""

    fault: Fault
    columns: tuple[str, ...]
    onset_ms: int

    def inject(self, stream: Stream, start_ms: int, end_ms: int) -> pd.DataFrame:
        """Return the stream's rows in [start_ms, end_ms), with the fault from its onset on."""
        frame = stream.select_rows(start_ms, end_ms)
        elapsed_ms = frame[TIME_FIELD].to_numpy() - self.onset_ms
        affected = slice(elapsed_ms.searchsorted(0), None)
        columns = {}
        for name, source_name in zip(self.columns, reversed(self.columns), strict=True):
            values = frame[name].to_numpy(copy=True)
            source = frame[source_name].to_numpy()[affected]
            if self.fault.transform and len(source):
                uniform = np.random.default_rng(self.onset_ms).random(len(source))
                rows = FaultInput(
                    source, stream.baseline_frame[name], elapsed_ms[affected], uniform
                )
                source = self.fault.transform(rows)
            values[affected] = source
            columns[name] = pd.Series(values, frame.index, values.dtype)
        return frame.assign(**columns)


def draw_trials(stream: Stream, start_ms: int, end_ms: int, repeat_count: int) -> list[Trial]:
    """Return `repeat_count` trials of each fault, by onset.

    An onset lies within the minute before a random row, so faults begin when traffic does, and
    anywhere within a pane. Each fault takes the columns that suit it in turn.
    """
    random = np.random.default_rng(0)
    times_ms = stream.select_rows(start_ms + MINUTE_MS, end_ms - 2 * DAY_MS)[TIME_FIELD].to_numpy()
    categorical = stream.categorical_features
    candidates = {
        "numeric": [(name,) for name in stream.features if name not in categorical],
        "categorical": [(name,) for name in categorical],
        "any": [(name,) for name in stream.features],
        "pair": [stream.swapped_columns],
    }
    trials = []
    for fault in FAULTS:
        columns = candidates[fault.column_kind]
        first_column = random.integers(len(columns))
        for index in range(repeat_count):
            onset_ms = int(random.choice(times_ms) - random.integers(MINUTE_MS))
            trials.append(Trial(fault, columns[(first_column + index) % len(columns)], onset_ms))
    return sorted(trials, key=lambda trial: trial.onset_ms)
