"""NannyML's univariate drift: Jensen-Shannon over 3 standard deviations of the reference chunks."""

import pandas as pd
from nannyml import UnivariateDriftCalculator

from benchmarks.alerts_peers import MIN_CHUNK_ROWS

_PERIODS = {3_600_000: "h", 86_400_000: "D"}


class Detector:
    def __init__(self, values, times_ms, is_categorical, chunk_ms):
        self._dtype = object if is_categorical else float
        frame = self._create_frame(values, times_ms)
        chunk_sizes = frame.groupby(pd.Series(times_ms) // chunk_ms)["time"].transform("size")
        self._calculator = UnivariateDriftCalculator(
            ["value"],
            treat_as_categorical=["value"] if is_categorical else [],
            timestamp_column_name="time",
            chunk_period=_PERIODS[chunk_ms],
        ).fit(frame[chunk_sizes >= MIN_CHUNK_ROWS].reset_index(drop=True))
        self._reference_result = self._calculator.result
        (self._method,) = self._calculator._column_to_models_mapping["value"]

    def is_flagged(self, values):
        return self._method.alert(self._method.calculate(pd.Series(values, dtype=self._dtype)))

    def is_reported(self, values):
        self._calculator.result = self._reference_result  # It would accumulate every call's chunks.
        result = self._calculator.calculate(self._create_frame(values, [0] * len(values)))
        (alert,) = result.filter(period="analysis").to_df()["value", "jensen_shannon", "alert"]
        return bool(alert)

    def _create_frame(self, values, times_ms):
        times = pd.to_datetime(times_ms, unit="ms")
        return pd.DataFrame({"time": times, "value": pd.Series(values, dtype=self._dtype)})
