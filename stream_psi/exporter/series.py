"""Series in columnar form, from which both the collector and the text exposition are made."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_psi.data.batch import FloatArray

type LabelValues = tuple[str, ...]


class SeriesGroup(NamedTuple):
    """Series of one metric.

    Attributes:
        name: The metric's name in the catalogue.
        label_values: For each series, in the order of the metric's label names.
        values: For each series. NaN means unknown, and that series is not exported.
        monitor_labels: The monitor's configured `labels`, if these series carry them.
    """

    name: str
    label_values: tuple[LabelValues, ...]
    values: FloatArray
    monitor_labels: frozendict[str, str]

    def iter_known(self) -> Iterator[tuple[LabelValues, float]]:
        """Yield the label values and the value of each series that is not NaN."""
        series = zip(self.label_values, self.values.tolist(), strict=True)
        return ((labels, value) for labels, value in series if value == value)


def create_group(
    name: str,
    label_values: Iterable[LabelValues],
    values: ArrayLike,
    monitor_labels: Mapping[str, str] = frozendict(),
) -> SeriesGroup:
    """Return a group. `values` is flattened, and a single value is repeated for every series."""
    labels = tuple(label_values)
    flat_values = np.asarray(values, np.float64).ravel()
    if len(flat_values) != len(labels):
        flat_values = np.broadcast_to(flat_values, len(labels))
    return SeriesGroup(name, labels, flat_values, frozendict(monitor_labels))


def create_series(name: str, label_values: LabelValues, value: float | None) -> SeriesGroup:
    """Return a group of one series. None means unknown."""
    return create_group(name, [label_values], np.nan if value is None else value)
