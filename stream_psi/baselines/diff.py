"""Which references differ between two baselines, and what that does to alerts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.baselines.model import Feature, FrozenBaseline
from stream_psi.baselines.rebinning import estimate_excess_psi
from stream_psi.data.batch import BoolArray, IntArray

_MAX_SIMILAR_PSI = 0.05


@dataclass(frozen=True, slots=True)
class BaselineDiff:
    """The result of `diff_baselines`. Arrays have the shape (new segments, new features).

    Attributes:
        unchanged: Features whose reference is identical in each segment of both baselines.
        similar: Features that were refitted, and whose distribution is practically the same.
        changed: The other features that both baselines have.
        added: Features of the new baseline only.
        removed: Features of the old baseline only.
        unchanged_mask: Where the bins and counts are identical.
        old_indices: The flat index of the identical or similar reference in an array of shape
            (old segments, old features), or -1 if there is none.
    """

    unchanged: tuple[str, ...]
    similar: tuple[str, ...]
    changed: tuple[str, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    unchanged_mask: BoolArray
    old_indices: IntArray

    @property
    def equivalent_mask(self) -> BoolArray:
        """Where the reference is identical or similar, so that its alert level is kept."""
        return self.old_indices >= 0

    def carry_over(self, old_values: NDArray[Any], fill_value: Any) -> NDArray[Any]:
        """Return an array of shape (new segments, new features) with the dtype of `old_values`.

        Args:
            old_values: Shape (old segments, old features). Kept where `equivalent_mask` is set.
            fill_value: The value everywhere else.
        """
        values: NDArray[Any] = old_values.take(self.old_indices)
        values[~self.equivalent_mask] = fill_value
        return values

    def describe(self) -> list[str]:
        """Return one sentence for each kind of difference."""
        groups = (
            ("Changed reference", self.changed, "a firing alert resolves"),
            ("Added", self.added, "no alert until a window is scored"),
            ("Removed", self.removed, "a firing alert resolves"),
            ("Refitted to a similar distribution", self.similar, "a firing alert keeps firing"),
            ("Unchanged", self.unchanged, "a firing alert keeps firing"),
        )
        return [
            f"{heading}: {format_names(names)} ({effect})."
            for heading, names, effect in groups
            if names
        ]


def diff_baselines(old: FrozenBaseline, new: FrozenBaseline) -> BaselineDiff:
    """Compare each feature's reference, segment by segment.

    A reference is what decides a PSI: the bins, the missing values, the transform and the counts.
    Importances, points, labels and history are not part of it. A refit on similar rows moves every
    edge a little, and must not resolve a page, so such references count as similar.

    Args:
        old: The baseline that was in force.
        new: The baseline that replaces it.
    """
    old_features = {name: index for index, name in enumerate(old.feature_names)}
    old_segments = {name: index for index, name in enumerate(old.segments)}
    new_rows = np.array([i for i, name in enumerate(new.segments) if name in old_segments])
    old_rows = np.array([old_segments[new.segments[index]] for index in new_rows])
    old_indices = np.full((len(new.segments), len(new.features)), -1, np.int64)
    unchanged_mask = np.zeros(old_indices.shape, np.bool_)
    unchanged: list[str] = []
    similar: list[str] = []
    changed: list[str] = []
    for new_index, new_feature in enumerate(new.features):
        if (old_index := old_features.get(new_feature.name)) is None:
            continue
        old_feature = old.features[old_index]
        if _get_settings(old, old_feature) != _get_settings(new, new_feature):
            changed.append(new_feature.name)
            continue
        old_counts = _stack_counts(old_feature)[:, old_rows]
        new_counts = _stack_counts(new_feature)[:, new_rows]
        is_identical = np.zeros(len(new_rows), np.bool_)
        if _get_bins(old, old_feature) == _get_bins(new, new_feature):
            is_identical = (old_counts == new_counts).all(axis=(0, 2))
        is_equivalent = is_identical
        if is_identical.all():
            unchanged.append(new_feature.name)
        else:
            excess_psi = estimate_excess_psi(old_feature, old_counts[0], new_feature, new_counts[0])
            is_equivalent = is_identical | (excess_psi < _MAX_SIMILAR_PSI)
            (similar if is_equivalent.all() else changed).append(new_feature.name)
        unchanged_mask[new_rows, new_index] = is_identical
        flat_indices = old_rows * len(old.features) + old_index
        old_indices[new_rows, new_index] = np.where(is_equivalent, flat_indices, -1)
    new_names = set(new.feature_names)
    return BaselineDiff(
        unchanged=tuple(unchanged),
        similar=tuple(similar),
        changed=tuple(changed),
        added=tuple(name for name in new.feature_names if name not in old_features),
        removed=tuple(name for name in old.feature_names if name not in new_names),
        unchanged_mask=unchanged_mask,
        old_indices=old_indices,
    )


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Return the first `max_count` of `names`, separated by commas, and the number of others."""
    listed = ", ".join(names[:max_count])
    omitted_count = len(names) - max_count
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def _get_settings(baseline: FrozenBaseline, feature: Feature) -> tuple[object, ...]:
    """Return what must be equal for two references to be comparable."""
    return (
        feature.kind,
        feature.right_closed,
        feature.special_values,
        feature.constant,
        {*baseline.missing_values, *feature.missing_values},
        baseline.seasons,
    )


def _get_bins(baseline: FrozenBaseline, feature: Feature) -> tuple[object, ...]:
    transform = baseline.get_transform(baseline.source_columns.get(feature.name))
    return feature.edges, feature.levels, transform


def _stack_counts(feature: Feature) -> IntArray:
    """Return shape (1 + seasons, segments, bins)."""
    return np.array([(feature.counts, *feature.segment_counts), *feature.season_counts], np.int64)
