"""A simulated credit model: a slow drift for the daily window, then a break for the sudden one.

The last few days are replayed in seconds, so that the default windows apply unchanged. The
traffic then continues in real time.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_psi import clock
from stream_psi.baselines.fitting.fit import FitOptions, fit_baseline
from stream_psi.data.batch import IntArray, RowBatch
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS
from stream_psi.demo.scenario import Scenario, ScheduledMessage

_DAILY_ROW_COUNT = 24_000
_TRAINING_DAYS = 10
_REPLAY_DAYS = 3
_REPLAY_S = 4  # Short, because no window closes until the replay has reached the present.
_BREAK_AGE_MS = 45 * MINUTE_MS  # At the start of the demo.
_RELEASE_STEP_MS = 5 * MINUTE_MS
_FAULTY_VERSION = "7.2"
_FAULTY_TRAFFIC_SHARE = 0.5
_DESCRIPTION = (
    f"A simulated credit model scores {_DAILY_ROW_COUNT:,} applications a day. Its last "
    f"{_REPLAY_DAYS} days are replayed in seconds. Applicants slowly use more of their credit, and "
    "within the last hour a new release of an app broke one feature. "
    "The monitor was never told about the app."
)


def create_credit_scenario() -> Scenario:
    """Return the scenario, with a baseline fitted on the days before the replay."""
    random = np.random.default_rng(0)
    end_ms = _get_replay_start_ms(clock.now_ms())
    times_ms = _draw_times(random, end_ms - _TRAINING_DAYS * DAY_MS, end_ms)
    training = _draw_applications(
        random, times_ms, drift=0, is_broken=np.zeros(len(times_ms), bool)
    )
    columns = {
        name: column.tolist() if column.dtype.kind == "U" else column
        for name, column in training.items()
    }
    options = FitOptions(segment="channel", time_field="time", output="score")
    baseline = fit_baseline(lambda: [RowBatch(len(times_ms), columns)], options).baseline
    monitor = {"time": {"field": "time"}}
    return Scenario("credit", _DESCRIPTION, baseline, monitor, "400d", _generate_messages)


def _get_replay_start_ms(now_ms: int) -> int:
    return (now_ms // DAY_MS - _REPLAY_DAYS) * DAY_MS


def _generate_messages() -> Iterator[ScheduledMessage]:
    random = np.random.default_rng(1)
    now_ms = clock.now_ms()
    start_ms = _get_replay_start_ms(now_ms)
    break_ms = (now_ms - _BREAK_AGE_MS) // _RELEASE_STEP_MS * _RELEASE_STEP_MS
    for hour_ms in count(start_ms, HOUR_MS):
        times_ms = _draw_times(random, hour_ms, hour_ms + HOUR_MS)
        drift = np.interp(hour_ms, [start_ms + DAY_MS, start_ms + 2 * DAY_MS], [0, 1])
        is_broken = (times_ms >= break_ms) & (random.random(len(times_ms)) < _FAULTY_TRAFFIC_SHARE)
        columns = _draw_applications(random, times_ms, float(drift), is_broken)
        versions = random.choice(["7.0", "7.1"], len(times_ms), p=[0.2, 0.8])
        columns["app_version"] = np.where(is_broken, _FAULTY_VERSION, versions)
        due_s = np.interp(times_ms, [start_ms, now_ms], [0, _REPLAY_S])
        due_s = np.maximum(due_s, (times_ms - now_ms) / 1000)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        for row, second, time_ms in zip(rows, due_s.tolist(), times_ms.tolist(), strict=True):
            payload = msgspec.json.encode(dict(zip(columns, row, strict=True)))
            yield ScheduledMessage(second, payload, time_ms)


def _draw_times(random: np.random.Generator, start_ms: int, end_ms: int) -> IntArray:
    """Return sorted event times, whose rate peaks in the afternoon."""
    peak_ratio = 1.3
    candidate_count = round(peak_ratio * _DAILY_ROW_COUNT * (end_ms - start_ms) / DAY_MS)
    times_ms = np.sort(random.integers(start_ms, end_ms, candidate_count))
    ratios = 1 + (peak_ratio - 1) * np.cos(2 * np.pi * (times_ms % DAY_MS / DAY_MS - 0.6))
    return times_ms[random.random(candidate_count) * peak_ratio < ratios]


def _draw_applications(
    random: np.random.Generator, times_ms: IntArray, drift: float, is_broken: NDArray[np.bool_]
) -> dict[str, NDArray[Any]]:
    """Return the columns of one application for each of `times_ms`.

    Args:
        random: The generator.
        times_ms: The event times.
        drift: From 0 to 1, how far the use of credit has risen.
        is_broken: The rows whose producer drops the income.
    """
    size = len(times_ms)
    income = random.lognormal(10.8, 0.5, size).round(-2)
    loan_amount = (income * random.uniform(0.05, 0.6, size)).round(-2)
    utilization = random.beta(2 + 0.6 * drift, 4, size).round(3)
    late_payments = random.poisson(0.15, size)
    income[is_broken | (random.random(size) < 0.02)] = np.nan
    # The model takes an unknown income for a low one.
    debt_ratio = np.nan_to_num(loan_amount / income, nan=1.2)
    risk = -3 + 2 * utilization + 0.7 * late_payments + 1.5 * debt_ratio
    risk += random.normal(0, 0.3, size)
    purposes = ["car", "home", "debt", "study", "other"]
    return {
        "time": times_ms,
        "age": np.clip(random.normal(42, 12, size), 18, 85).astype(int),
        "income": income,
        "loan_amount": loan_amount,
        "utilization": utilization,
        "late_payments": late_payments,
        "purpose": random.choice(purposes, size, p=[0.3, 0.25, 0.25, 0.1, 0.1]),
        "channel": random.choice(["web", "branch", "partner"], size, p=[0.5, 0.2, 0.3]),
        "score": (1 / (1 + np.exp(-risk))).round(4),
    }
