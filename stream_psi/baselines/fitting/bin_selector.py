"""The second pass of a fit: counting each feature's distinct values, and choosing its bins."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from stream_psi import limits
from stream_psi.baselines.bin_codes import add_float32_variants
from stream_psi.baselines.fitting import categorical_bins, numeric_bins
from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.fitting.value_counts import LevelCounter, NumberCounter, NumberCounts
from stream_psi.baselines.fitting.weights import WeightReader
from stream_psi.baselines.model import Feature, FeatureKind
from stream_psi.baselines.personal_values import remove_personal_levels
from stream_psi.baselines.scorecard import ClosedSide
from stream_psi.data.batch import Column, FloatArray, RowBatch, parse_numbers
from stream_psi.errors import InputError
from stream_psi.features.pipeline import FeaturePipeline

# Within both limits every distinct value is counted. Past either, close values share a bucket.
_MAX_EXACT_ROWS = 100_000
_MAX_EXACT_FEATURES = 100
_MAX_BUCKET_COUNT = 4_096
_MAX_BUFFERED_VALUES = 2**23
_MIN_NOTED_EDGE_SHARE = 0.01


class BinSelector:
    """Chooses bins from all rows.

    Args:
        kinds: The kind of each feature.
        pipeline: Computes those features that are derived.
        source_columns: The column from which each derived feature is computed.
        options: The fit's options.
        row_count: The table's row count.

    Attributes:
        notes: What the user should know about the bins. `create_features` fills it.
    """

    def __init__(
        self,
        kinds: Mapping[str, FeatureKind],
        pipeline: FeaturePipeline,
        source_columns: Mapping[str, str],
        options: FitOptions,
        row_count: int,
    ) -> None:
        self.notes: list[str] = []
        self._pipeline = pipeline
        self._source_columns = source_columns
        self._options = options
        self._weights = WeightReader(options.weight)
        self._parsers = {name: options.create_parser(name) for name in kinds}
        is_exact = row_count <= _MAX_EXACT_ROWS and len(kinds) <= _MAX_EXACT_FEATURES
        buffer_size = min(_MAX_BUFFERED_VALUES // len(kinds), _MAX_EXACT_ROWS)
        self._counters = {
            name: NumberCounter(_MAX_EXACT_ROWS if is_exact else _MAX_BUCKET_COUNT, buffer_size)
            if kind == "numeric"
            else LevelCounter(self._parsers[name])
            for name, kind in kinds.items()
        }

    def add(self, rows: RowBatch) -> None:
        weights = self._weights.read(rows)
        columns = self._pipeline.transform(rows).columns
        for name in self._counters:
            self._add_column(name, columns[name], weights)

    def create_features(self) -> list[Feature]:
        """Return the features with their bins, ranges and rare levels, and no counts."""
        return [
            self._create_numeric(name, counter.flush())
            if isinstance(counter, NumberCounter)
            else self._create_categorical(name, counter)
            for name, counter in self._counters.items()
        ]

    def _add_column(self, name: str, column: Column, weights: FloatArray | None) -> None:
        counter = self._counters[name]
        if isinstance(counter, LevelCounter):
            counter.add(column, weights)
            return
        numbers, _ = parse_numbers(column, self._parsers[name])
        if (spec := self._options.bin_specs.get(name)) and spec.special:
            special_values = add_float32_variants(np.hstack(spec.special).tolist())
            numbers = np.where(np.isin(numbers, special_values), np.nan, numbers)
        counter.add(numbers, weights)

    def _create_numeric(self, name: str, numbers: NumberCounts) -> Feature:
        options = self._options
        numbers = NumberCounts(numbers.lows, numbers.highs, numbers.counts * self._weights.scale)
        closed = options.feature_closed.get(self._get_column_name(name), options.closed)
        if spec := options.get_bin_spec(name):
            feature = spec.create_feature(name, self._parsers[name], closed or "left")
            if not (closed or spec.closed):
                self._note_rows_on_edges(name, numbers, spec.edges)
            elif closed and spec.closed and closed != spec.closed:
                self.notes.append(
                    f"{name}: --closed {closed} is ignored, as --bins-file closes its ranges "
                    f"on the {spec.closed}"
                )
        else:
            # Adding 0.0 turns -0.0 into 0.0.
            edges = [edge + 0.0 for edge in self._compute_edges(name, numbers, closed)]
            feature = Feature(
                name=name,
                kind="numeric",
                edges=tuple(edges),
                right_closed=closed == "right",
                counts=(0,) * (len(edges) + 2),
            )
        finite = numbers.select_finite()
        return replace(
            feature,
            missing_values=tuple(options.feature_missing_values.get(name, ())),
            range=(float(finite.lows[0]), float(finite.highs[-1])) if len(finite) else None,
            constant=len(numbers) <= 1 and not feature.special_values and self._is_plain(name),
        )

    def _compute_edges(
        self, name: str, numbers: NumberCounts, closed: ClosedSide | None
    ) -> list[float]:
        options = self._options
        bin_count = self._get_bin_count(name) or numeric_bins.get_default_bin_count(numbers.total)
        if options.feature_methods.get(self._get_column_name(name), options.method) == "width":
            if closed == "right":  # Equal-width edges may lie on values, so the side matters.
                mirrored = numeric_bins.compute_width_edges(numbers.negate(), bin_count)
                return [-edge for edge in reversed(mirrored)]
            return numeric_bins.compute_width_edges(numbers, bin_count)
        part = self._pipeline.parts.get(name)
        edges = numeric_bins.compute_quantile_edges(
            numbers,
            bin_count,
            self._weights.effective_row_count,
            part.extra_quantiles if part else (),
        )
        if len(edges) >= limits.MAX_BINS:
            raise InputError(
                f"the ties in {name!r} would give it over {limits.MAX_BINS} bins; lower --bins"
            )
        return edges

    def _create_categorical(self, name: str, counter: LevelCounter) -> Feature:
        scale = self._weights.scale
        counts = {
            level: count * scale for level, count in self._select_levels(name, counter).items()
        }
        if spec := self._options.get_bin_spec(name):
            feature = spec.create_feature(name, self._parsers[name], "left")
            if absent := [
                level for g in feature.levels for level in g if level not in counter.counts
            ]:
                if len(absent) == sum(map(len, feature.levels)):
                    raise InputError(
                        f"--bins-file: no row of {name!r} holds a listed level, such as "
                        f"{absent[0]!r}; check the spelling, and write a range as (18, 25]"
                    )
                self.notes.append(f"{name}: no row holds the listed level {absent[0]!r}")
        else:
            row_count = counter.total * scale
            group_count = self._get_bin_count(name) or categorical_bins.get_default_group_count(
                row_count, numeric_bins.get_default_bin_count(row_count)
            )
            groups = tuple(categorical_bins.group_levels(counts, row_count, group_count))
            feature = Feature(
                name=name, kind="categorical", levels=groups, counts=(0,) * (len(groups) + 2)
            )
        if similar := categorical_bins.find_similar_levels(counts):
            self.notes.append(
                f"{name}: {similar[0]!r} and {similar[1]!r} are spelled differently, "
                "so they are two levels"
            )
        more_levels = len(counts) > limits.MAX_LEVELS
        rare_levels = () if more_levels else sorted(set(counts).difference(*feature.levels))
        return replace(
            feature,
            missing_values=tuple(self._options.feature_missing_values.get(name, ())),
            rare_levels=tuple(rare_levels),
            more_levels=more_levels,
            constant=len(counter.counts) <= 1 and self._is_plain(name),
        )

    def _select_levels(self, name: str, counter: LevelCounter) -> Mapping[str, float]:
        """Return the levels that may be stored, and note how many may not."""
        is_named = self._options.is_named_feature(name)
        counts = remove_personal_levels(name, counter.counts, only_if_rare=is_named)
        if removed_count := len(counter.counts) - len(counts):
            self.notes.append(
                f"{name}: personal values are not stored, and count in (other): {removed_count:,}"
            )
        return counts

    def _is_plain(self, name: str) -> bool:
        """A derived feature may be constant by design, as a unit norm is. It is still scored."""
        return name not in self._pipeline.parts

    def _get_bin_count(self, name: str) -> int:
        options = self._options
        return int(options.feature_bins.get(self._get_column_name(name)) or options.bins or 0)

    def _get_column_name(self, name: str) -> str:
        """A setting for a source column applies to each of its derived features."""
        return self._source_columns.get(name, name)

    def _note_rows_on_edges(self, name: str, numbers: NumberCounts, edges: Sequence[float]) -> None:
        is_on_edge = np.isin(numbers.lows, edges) | np.isin(numbers.highs, edges)
        share = numbers.counts[is_on_edge].sum() / self._weights.effective_row_count
        if share >= _MIN_NOTED_EDGE_SHARE:
            self.notes.append(
                f"{name}: {share:.0%} of the rows lie exactly on an edge, and count in the bin "
                "above it; if the bins include their upper edge, pass --closed right"
            )
