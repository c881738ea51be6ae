"""Scouter's PSI, against the default threshold of its server: chi-square at alpha 0.05, over n."""

from statistics import NormalDist

import polars as pl
from scouter import Drifter, PsiDriftConfig

_Z = NormalDist().inv_cdf(0.95)


class Detector:
    def __init__(self, values, times_ms, is_categorical, chunk_ms):
        self._is_categorical = is_categorical
        self._drifter = Drifter()
        config = PsiDriftConfig(categorical_features=["value"] if is_categorical else None)
        frame = self._create_frame(values)
        self._profile = self._drifter.create_drift_profile(frame, config)
        degrees = max(len(self._profile.features["value"].bins) - 1, 1)
        # Wilson and Hilferty's approximation, since this environment has no SciPy.
        variance = 2 / (9 * degrees)
        self._critical_value = degrees * (1 - variance + _Z * variance**0.5) ** 3

    def is_flagged(self, values):
        frame = self._create_frame(values)
        psi = self._drifter.compute_drift(frame, self._profile).features["value"]
        return psi > self._critical_value / len(frame)

    def _create_frame(self, values):
        dtype = pl.String if self._is_categorical else pl.Float64
        return pl.DataFrame({"value": pl.Series(values, dtype=dtype)}).drop_nulls()
