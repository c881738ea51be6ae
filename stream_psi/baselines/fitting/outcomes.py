"""The rate of positive outcomes in each bin of the model's output."""

import numpy as np

from stream_psi.baselines.bin_codes import BinCodes
from stream_psi.baselines.model import Feature, ModelOutput
from stream_psi.data.batch import Column, FloatArray, parse_levels
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

_OUTCOMES = frozendict.fromkeys(("1", "true", "t", "yes", "y"), 1.0) | frozendict.fromkeys(
    ("0", "-1", "false", "f", "no", "n"), 0.0
)


class OutcomeCounter:
    """Counts labelled rows by output bin. A row with a missing label is ignored.

    Args:
        feature: The model's output.
        label: The name of the column of outcomes.
        parser: Supplies the missing tokens.
    """

    def __init__(self, feature: Feature, label: str, parser: ValueParser) -> None:
        self.label = label
        self._feature = feature
        self._parser = parser
        self._positives = np.zeros(feature.bin_count)
        self._totals = np.zeros(feature.bin_count)

    def add(self, bin_indices: BinCodes, labels: Column, weights: FloatArray | None) -> None:
        levels, _ = parse_levels(labels, self._parser)
        outcomes = np.full(len(levels.values), np.nan)
        for code in np.unique(levels.codes).tolist():
            if (level := levels.values[code]) is not None:
                outcomes[code] = self._parse_outcome(str(level))
        outcomes = outcomes[levels.codes]
        row_weights = ~np.isnan(outcomes) * (1.0 if weights is None else weights)
        bin_count = self._feature.bin_count
        self._totals += np.bincount(bin_indices, row_weights, bin_count)
        self._positives += np.bincount(bin_indices, row_weights * (outcomes == 1), bin_count)

    def build(self) -> ModelOutput:
        """Return the rates. A numeric range without labels takes the rate of its neighbours."""
        if not 0 < self._positives.sum() < self._totals.sum():
            raise InputError(f"--label: {self.label!r} must hold both outcomes, 0 and 1")
        with np.errstate(invalid="ignore"):
            rates = self._positives / self._totals
        if self._feature.kind == "numeric":
            ranges = rates[: len(self._feature.edges) + 1]
            if len(labelled := np.flatnonzero(~np.isnan(ranges))):
                ranges[:] = np.interp(np.arange(len(ranges)), labelled, ranges[labelled])
        return ModelOutput(
            feature=self._feature.name,
            label=self.label,
            positive_rates=tuple(None if np.isnan(r) else round(r, 9) for r in rates.tolist()),
        )

    def _parse_outcome(self, level: str) -> float:
        if (outcome := _OUTCOMES.get(level.lower())) is None:
            raise InputError(
                f"--label: {self.label!r} holds {level[:40]!r}; write each outcome as 1 or 0, "
                "true or false, or yes or no"
            )
        return outcome
