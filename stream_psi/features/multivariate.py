"""Derived features of how the plain features vary together.

Each feature is replaced by the normal score of its bin, which makes the result independent of
units and robust to outliers: a Gaussian copula. A misaligned join leaves each feature's own
distribution unchanged, but moves rows away from the correlations of these scores.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist

import msgspec
import numpy as np

from stream_psi import limits
from stream_psi.data.batch import (
    Column,
    ColumnType,
    FloatArray,
    IntArray,
    RowBatch,
    parse_levels,
    parse_numbers,
)
from stream_psi.data.value_parser import FLOAT32_EPSILON, ValueParser, get_boolean_aliases
from stream_psi.errors import InputError
from stream_psi.features.base import (
    UPPER_TAIL_QUANTILES,
    FeatureTransform,
    Part,
    decode_matrix,
    encode_matrix,
)
from stream_psi.features.fitting import MIN_TRAINING_ROWS

NAME = "multivariate"

_MAX_BINS = 32
_MAX_LEVELS = 200
_MIN_LEVEL_ROWS = 5
_SCALING_ITERATIONS = 5
_RIDGE = 0.01  # Added to each variance, so that duplicate columns have a finite precision.
_MAX_PAIRS = 12
_MIN_EXPLAINED_VARIANCE = 0.4  # Of a feature by the others, for it to get a part of its own.
_MAX_PARTIAL_CORRELATION = 0.7  # Above it, two residuals measure the same relation.
_DECIMALS = 5  # Hides the rounding noise of matrix products, which depends on the batch size.


class NormalScores(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    dict=True,
):
    """The score of each bin of one feature. A missing value or an unlisted level scores 0.

    Args:
        name: The feature.
        edges: For a numeric feature, the ascending edges of its bins.
        levels: For a categorical feature, one level per bin.
        scores: One per bin, with mean 0 and variance 1 over the training rows.
    """

    name: str
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()

    @property
    def bin_count(self) -> int:
        return len(self.levels) or len(self.edges) + 1

    @cached_property
    def _level_indices(self) -> dict[object, int]:
        indices: dict[object, int] = {level: index for index, level in enumerate(self.levels)}
        aliases = get_boolean_aliases(self.levels)
        return {**{alias: indices[level] for alias, level in aliases.items()}, **indices}

    def get_bin_indices(self, column: Column, parser: ValueParser) -> IntArray:
        """Return each row's bin, or `bin_count` for a value that scores 0."""
        if self.levels:
            levels, _ = parse_levels(column, parser)
            indices = [self._level_indices.get(level, self.bin_count) for level in levels.values]
            return np.asarray(np.take(indices, levels.codes), np.int64)
        numbers, _ = parse_numbers(column, parser)
        bins = np.searchsorted(self.edges, numbers, side="right")
        return np.where(np.isnan(numbers), self.bin_count, bins)


class MultivariateTransform(FeatureTransform, frozen=True, kw_only=True, tag="multivariate"):
    """The Mahalanobis distance of the normal scores, and the residuals of correlated features.

    One broken relation is diluted in the distance of many features. Its residual is not, and it
    names the columns.

    Args:
        features: The normal scores of each input column.
        precision: The inverse covariance of those scores, from `encode_matrix`.
        pairs: For each residual, the index of its feature and of that feature's best predictor.
    """

    features: tuple[NormalScores, ...]
    precision: bytes
    pairs: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        feature_count = len(self.features)
        if (
            len(self._precision) != feature_count
            or (self._precision.diagonal() <= 0).any()
            or any(len(feature.scores) != feature.bin_count for feature in self.features)
            or not all(0 <= index < feature_count for pair in self.pairs for index in pair)
        ):
            raise ValueError(f"transform {self.name!r} has an invalid precision, scores or pairs")

    @property
    def input_schema(self) -> Mapping[str, ColumnType]:
        return {feature.name: "level" if feature.levels else "number" for feature in self.features}

    @cached_property
    def _precision(self) -> FloatArray:
        return decode_matrix(self.precision, len(self.features))

    def _define_parts(self) -> dict[str, Part]:
        parts = {
            "mahalanobis": Part(
                "how unusual the row's combination of feature values is",
                extra_quantiles=UPPER_TAIL_QUANTILES,
            )
        }
        for index, predictor_index in self.pairs:
            name = self.features[index].name
            predictor = self.features[predictor_index].name
            parts[f"{name}~{predictor}"] = Part(
                f"how far {name} is from what {predictor} and the other features predict; "
                "it rises after a misaligned join",
                extra_quantiles=UPPER_TAIL_QUANTILES,
            )
        return parts

    def _compute_parts(self, batch: RowBatch, parser: ValueParser) -> list[Column]:
        scores = np.empty((len(self.features), batch.row_count))
        for index, feature in enumerate(self.features):
            bins = feature.get_bin_indices(batch.columns[feature.name], parser)
            scores[index] = np.array((*feature.scores, 0.0))[bins]
        # Row i is the residual of feature i given the others, times precision[i, i].
        weighted = self._precision @ scores
        distances = np.sqrt(np.maximum(np.einsum("ij,ij->j", scores, weighted), 0))
        residuals = (
            np.abs(weighted[index]) / np.sqrt(self._precision[index, index])
            for index, _ in self.pairs
        )
        return [values.round(_DECIMALS) for values in (distances, *residuals)]


def fit_multivariate_transform(
    schema: Mapping[str, ColumnType], training_batch: RowBatch, parser: ValueParser
) -> MultivariateTransform:
    """Fit the normal scores and their covariance. Constant features are left out.

    Args:
        schema: The plain features, each as "number" or "level".
        training_batch: Rows that the parts' baseline counts exclude.
        parser: Supplies the missing tokens.

    Raises:
        InputError: There are too few rows, or too few or too many features.
    """
    if training_batch.row_count < MIN_TRAINING_ROWS:
        raise InputError(
            f"--multivariate is fitted on a quarter of the rows, here {training_batch.row_count}, "
            f"and needs {MIN_TRAINING_ROWS}; fit on more rows"
        )
    candidates = (
        (_choose_levels if column_type == "level" else _choose_edges)(
            name, training_batch.columns[name], parser
        )
        for name, column_type in schema.items()
    )
    features = [feature for feature in candidates if feature.bin_count > 1]
    if not 2 <= len(features) <= limits.MAX_MULTIVARIATE_FEATURES:
        raise InputError(
            f"--multivariate needs 2 to {limits.MAX_MULTIVARIATE_FEATURES} features that vary, "
            f"and there are {len(features)}; select others with --features"
        )
    bins = [
        feature.get_bin_indices(training_batch.columns[feature.name], parser)
        for feature in features
    ]
    bin_scores = _fit_bin_scores(features, bins)
    scores = np.array([values[rows] for values, rows in zip(bin_scores, bins, strict=True)])
    precision = np.linalg.inv(scores @ scores.T / scores.shape[1] + _RIDGE * np.eye(len(features)))
    return MultivariateTransform(
        name=NAME,
        features=tuple(
            msgspec.structs.replace(feature, scores=tuple(values[:-1].tolist()))
            for feature, values in zip(features, bin_scores, strict=True)
        ),
        precision=encode_matrix(precision),
        pairs=_choose_pairs(precision),
    )


def _choose_edges(name: str, column: Column, parser: ValueParser) -> NormalScores:
    """Put quantile edges midway between values, so that float32 and float64 share their bins."""
    numbers, _ = parse_numbers(column, parser)
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    cumulative_counts = counts.cumsum()
    targets = np.arange(1, _MAX_BINS) * counts.sum() / _MAX_BINS
    indices = cumulative_counts.searchsorted(targets)
    # A value that holds two quantiles, or one of a few values, also gets an edge below it.
    repeated = indices[1:][indices[1:] == indices[:-1]]
    indices = np.arange(len(values)) if len(values) <= _MAX_BINS else np.r_[indices, repeated - 1]
    pairs = list(pairwise(values.tolist()))
    chosen = (pairs[index] for index in np.unique(indices).tolist() if 0 <= index < len(pairs))
    edges = (
        float(f"{low / 2 + high / 2:.9g}")
        for low, high in chosen
        if high - low > 2 * FLOAT32_EPSILON * abs(high)
    )
    return NormalScores(name=name, edges=tuple(edges))


def _choose_levels(name: str, column: Column, parser: ValueParser) -> NormalScores:
    levels, _ = parse_levels(column, parser)
    counts: dict[str, int] = {}
    for level, count in zip(levels.values, np.bincount(levels.codes).tolist(), strict=False):
        if isinstance(level, str):
            counts[level] = counts.get(level, 0) + count
    frequent = [level for level, count in counts.items() if count >= _MIN_LEVEL_ROWS]
    frequent.sort(key=lambda level: (-counts[level], level))
    return NormalScores(name=name, levels=tuple(frequent[:_MAX_LEVELS]))


def _fit_bin_scores(features: list[NormalScores], bins: list[IntArray]) -> list[FloatArray]:
    """Return each feature's scores by bin, with a final 0 for values that have no bin.

    Levels have no order, so they get the scores that correlate best with the other features:
    optimal scaling by alternating least squares (Gifi, Nonlinear Multivariate Analysis, 1990).
    """
    counts = [
        np.bincount(rows, minlength=feature.bin_count + 1)[:-1]
        for feature, rows in zip(features, bins, strict=True)
    ]
    bin_scores = [_standardize(_compute_normal_scores(sizes), sizes) for sizes in counts]
    scores = np.array([values[rows] for values, rows in zip(bin_scores, bins, strict=True)])
    categorical_indices = [index for index, feature in enumerate(features) if feature.levels]
    for index in categorical_indices * _SCALING_ITERATIONS:
        sizes = counts[index]
        others = np.delete(scores, index, axis=0)[:, bins[index].argsort(kind="stable")]
        sums = np.add.reduceat(others[:, : sizes.sum()], sizes.cumsum() - sizes, axis=1)
        sums -= sums.sum(axis=1, keepdims=True) * sizes / sizes.sum()
        direction = np.linalg.svd(sums / np.sqrt(sizes), full_matrices=False).Vh[0]
        direction *= np.sign(direction[np.abs(direction).argmax()])
        bin_scores[index] = _standardize(direction / np.sqrt(sizes), sizes)
        scores[index] = bin_scores[index][bins[index]]
    return bin_scores


def _compute_normal_scores(counts: IntArray) -> FloatArray:
    """Return the standard normal quantile of each bin's middle rank (van der Waerden scores)."""
    ranks = (counts.cumsum() - counts / 2 + 0.5) / (counts.sum() + 1)
    return np.array(list(map(NormalDist().inv_cdf, ranks.tolist())))


def _standardize(scores: FloatArray, counts: IntArray) -> FloatArray:
    centered = scores - np.average(scores, weights=counts)
    deviation = np.sqrt(np.average(centered**2, weights=counts))
    return np.append((centered / (deviation or 1)).round(_DECIMALS), 0.0)


def _choose_pairs(precision: FloatArray) -> tuple[tuple[int, int], ...]:
    """Select the features that the others predict best, each with its strongest predictor."""
    diagonal = precision.diagonal()
    partial_correlations = np.abs(precision) / np.sqrt(np.outer(diagonal, diagonal))
    np.fill_diagonal(partial_correlations, 0)
    predictors: dict[int, int] = {}
    for index in np.argsort(-diagonal.round(_DECIMALS), kind="stable").tolist():
        if 1 - 1 / diagonal[index] < _MIN_EXPLAINED_VARIANCE or len(predictors) == _MAX_PAIRS:
            break
        predictor = int(partial_correlations[index].argmax())
        is_redundant = partial_correlations[index, list(predictors)] > _MAX_PARTIAL_CORRELATION
        if predictors.get(predictor) != index and not is_redundant.any():
            predictors[index] = predictor
    return tuple(predictors.items())
