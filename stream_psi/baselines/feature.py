"""One feature of a baseline: its bins and its reference counts."""

import math
from functools import cached_property
from operator import gt
from typing import Annotated, Literal

import msgspec
from msgspec import Struct, field

from stream_psi import limits
from stream_psi.baselines.bin_labels import (
    MISSING_LABEL,
    OTHER_LABEL,
    format_level_labels,
    format_range_labels,
    format_special_labels,
)

type BinCounts = tuple[Annotated[int, msgspec.Meta(ge=0, le=2**53)], ...]
type FeatureKind = Literal["numeric", "categorical"]
type Magnitude = Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]


class StoredRecord(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, dict=True):
    """The base of a baseline's records. `model` gives the rules for their stored names."""


class Feature(StoredRecord, frozen=True, kw_only=True):
    """One feature's bins, and the baseline's row count in each.

    Numeric bins are the `len(edges) + 1` ranges, then the groups of `special_values`, then
    missing. Categorical bins are the groups of `levels`, then other, then missing.

    Attributes:
        range: The minimum and maximum finite value, special values excluded. None without values.
        right_closed: Whether ranges are `(low, high]`. Otherwise they are `[low, high)`.
        rare_levels: Levels that the baseline held and that share the other bin.
        more_levels: Whether there were too many levels to list, so that none counts as outside.
        constant: Whether there was at most one distinct non-missing value.
        missing_values: Values that mean missing for this feature, beside the baseline's.
        fixed_bins: Whether the user gave the bins, so that `fit --update` keeps them.
        points: The scorecard's points for each bin; None for a bin that it does not list.
        segment_counts: By segment value, then bin.
        season_counts: By season, then segment (`all` first), then bin.
        history: The encoding is that of `baselines.history`.
    """

    name: str = field(name="name")
    kind: FeatureKind = field(name="kind")
    edges: tuple[float, ...] = field(default=(), name="edges")
    range: tuple[float, float] | None = field(default=None, name="range")
    right_closed: bool = field(default=False, name="right_closed")
    special_values: tuple[tuple[float, ...], ...] = field(default=(), name="special_values")
    levels: tuple[tuple[str, ...], ...] = field(default=(), name="levels")
    rare_levels: tuple[str, ...] = field(default=(), name="rare_levels")
    more_levels: bool = field(default=False, name="more_levels")
    constant: bool = field(default=False, name="constant")
    missing_values: tuple[str, ...] = field(default=(), name="missing_values")
    fixed_bins: bool = field(default=False, name="fixed_bins")
    points: tuple[Magnitude | None, ...] = field(default=(), name="points")
    importance: Magnitude | None = field(default=None, name="importance")
    counts: BinCounts = field(name="counts")
    segment_counts: tuple[BinCounts, ...] = field(default=(), name="segment_counts")
    season_counts: tuple[tuple[BinCounts, ...], ...] = field(default=(), name="season_counts")
    history: bytes | None = field(default=None, name="history")

    def __post_init__(self) -> None:
        if problem := self._find_bin_problem() or self._find_count_problem():
            raise ValueError(f"feature {self.name!r}: {problem}")

    @property
    def bin_count(self) -> int:
        return len(self.edges) + len(self.special_values) + len(self.levels) + 2

    @property
    def row_count(self) -> int:
        return sum(self.counts)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The label of each bin. Labels are unique, as they become Prometheus label values."""
        if self.kind == "categorical":
            return (*format_level_labels(self.levels), OTHER_LABEL, MISSING_LABEL)
        return (
            *format_range_labels(self.edges, right_closed=self.right_closed),
            *format_special_labels(self.special_values),
            MISSING_LABEL,
        )

    def _find_bin_problem(self) -> str | None:
        if self.levels if self.kind == "numeric" else self.edges or self.special_values:
            return "edges and special values are for numeric features, levels for categorical ones"
        if self.bin_count > limits.MAX_BINS + 2:
            return f"it has more than {limits.MAX_BINS} bins; use fewer"
        if not all(map(gt, (*self.edges, math.inf), (-math.inf, *self.edges), strict=True)):
            return "edges must be finite and strictly increasing"
        if self.range and not -math.inf < self.range[0] <= self.range[1] < math.inf:
            return "range must be a finite minimum and maximum"
        groups = (*self.levels, *self.special_values)
        members = [*group for group in groups]
        if not all(groups) or len(set(members)) != len(members):
            return "each level or special value must be in exactly one bin, and each bin needs one"
        if self.points and len(self.points) != self.bin_count:
            return f"points must have one entry for each of the {self.bin_count} bins"
        return None

    def _find_count_problem(self) -> str | None:
        histograms = [self.counts, *self.segment_counts, *[*s for s in self.season_counts]]
        if any(len(histogram) != self.bin_count for histogram in histograms):
            return f"counts must have one entry for each of the {self.bin_count} bins"
        if any(
            map(gt, map(sum, zip(*self.segment_counts, strict=True)), self.counts, strict=False)
        ):
            return "segment_counts add up to more than counts"
        return None
