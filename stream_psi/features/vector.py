"""Derived features of a vector column: an embedding, or a classifier's probabilities."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from stream_psi import limits
from stream_psi.data.batch import Column, ColumnType, FloatArray, RowBatch, to_list
from stream_psi.data.value_parser import INVALID, ValueParser
from stream_psi.errors import InputError
from stream_psi.features.base import (
    UPPER_TAIL_QUANTILES,
    FeatureTransform,
    Part,
    decode_matrix,
    encode_matrix,
    mark_invalid_rows,
)
from stream_psi.features.fitting import MIN_TRAINING_ROWS
from stream_psi.features.vector_parser import parse_vector, parse_vectors

_MAX_COMPONENTS = 16  # The dimension of the subspace that the residual is measured from.
_MAX_REPORTED_COMPONENTS = 4
_MAX_EXPLAINED_VARIANCE = 0.9  # Leaves the residual more than rounding noise.
_POWER_ITERATIONS = 8
_BLOCK_VALUES = 2**16  # Keeps the intermediate arrays in the CPU cache.
_PROBABILITY_SUM_TOLERANCE = 0.05  # Allows for probabilities rounded to two decimals.
_MIN_PROBABILITY_ROW_SHARE = 0.95

# The outputs are rounded so that rounding noise cannot move rows between bins. Without that, the
# norms of unit vectors would be binned by their last bits, and a change to float16 would page.
_DECIMALS = 4
_LOG_NORM_STEP = 0.01


class VectorTransform(FeatureTransform, frozen=True, kw_only=True, tag="vector"):
    """The norm, the leading principal components and the residual of an embedding.

    The residual is the Q statistic of Jackson and Mudholkar (Technometrics, 1979), as a distance.

    Args:
        dimension: The length of a valid vector.
        mean: The mean of the training vectors, from `encode_matrix`.
        components: Their principal axes, one per row, from `encode_matrix`.
        scale: Their root-mean-square distance from `mean`: the unit of components and residual.
    """

    dimension: int
    mean: bytes
    components: bytes
    scale: float

    def __post_init__(self) -> None:
        if len(self._mean) != 1 or len(self._components) > self.dimension or not self.scale > 0:
            raise ValueError(f"transform {self.name!r} has an invalid mean, components or scale")

    @property
    def input_schema(self) -> Mapping[str, ColumnType]:
        return {self.name: "vector"}

    @cached_property
    def _mean(self) -> FloatArray:
        return decode_matrix(self.mean, self.dimension)

    @cached_property
    def _components(self) -> FloatArray:
        return decode_matrix(self.components, self.dimension)

    def _define_parts(self) -> dict[str, Part]:
        component_numbers = range(1, min(len(self._components), _MAX_REPORTED_COMPONENTS) + 1)
        return {
            "norm": Part("the vector's Euclidean length"),
            **{
                f"pc{number}": Part(f"the vector's position along principal component {number}")
                for number in component_numbers
            },
            "residual": Part(
                "the vector's distance from the subspace of the baseline's vectors; "
                "it rises with new content or another encoder",
                extra_quantiles=UPPER_TAIL_QUANTILES,
            ),
        }

    def _compute_parts(self, batch: RowBatch, parser: ValueParser) -> list[Column]:
        norms = np.empty(batch.row_count)
        residuals = np.empty(batch.row_count)
        projections = np.empty((batch.row_count, len(self._components)))
        invalid = np.empty(batch.row_count, np.bool_)
        inputs = RowBatch(batch.row_count, {self.name: batch.columns[self.name]})
        block_size = max(_BLOCK_VALUES // self.dimension, 1)
        for start in range(0, batch.row_count, block_size):
            rows = slice(start, start + block_size)
            column = inputs.slice(rows).columns[self.name]
            matrix, invalid[rows] = parse_vectors(column, self.dimension, parser)
            vectors = matrix.astype(np.float64)
            norms[rows] = np.sqrt(np.vecdot(vectors, vectors))
            vectors -= self._mean
            projections[rows] = vectors @ self._components.T
            vectors -= projections[rows] @ self._components
            residuals[rows] = np.sqrt(np.vecdot(vectors, vectors))
        distances = (*projections.T[:_MAX_REPORTED_COMPONENTS], residuals)
        outputs = (
            _quantize_norms(norms),
            *((values / self.scale).round(_DECIMALS) for values in distances),
        )
        return [mark_invalid_rows(values, invalid) for values in outputs]


class ProbabilityTransform(FeatureTransform, frozen=True, kw_only=True, tag="probabilities"):
    """The predicted class and the entropy of class probabilities.

    Args:
        dimension: The number of classes. A vector of another length, or one that is not a
            probability distribution, is invalid.
    """

    dimension: int

    def __post_init__(self) -> None:
        if not 2 <= self.dimension <= limits.MAX_VECTOR_DIMENSION:
            raise ValueError(f"transform {self.name!r} cannot have {self.dimension} classes")

    @property
    def input_schema(self) -> Mapping[str, ColumnType]:
        return {self.name: "vector"}

    def _define_parts(self) -> dict[str, Part]:
        return {
            "class": Part("the index of the most probable class", "level"),
            "entropy": Part("the entropy of the probabilities in bits; it rises with uncertainty"),
        }

    def _compute_parts(self, batch: RowBatch, parser: ValueParser) -> list[Column]:
        matrix, invalid = parse_vectors(batch.columns[self.name], self.dimension, parser)
        probabilities = matrix.astype(np.float64)
        is_missing = np.isnan(probabilities[:, 0])
        invalid |= ~is_missing & ~_is_distribution(probabilities)
        classes = np.where(is_missing, np.nan, probabilities.argmax(axis=1))
        logarithms = np.log2(np.where(probabilities > 0, probabilities, 1))
        entropies = 0.0 - np.vecdot(probabilities, logarithms)
        # A confident model's entropies are tiny, so they keep significant digits, not decimals.
        return [
            mark_invalid_rows(classes, invalid),
            mark_invalid_rows(entropies.astype(np.float32), invalid),
        ]


def fit_vector_transform(
    name: str, training_batch: RowBatch, parser: ValueParser
) -> VectorTransform | ProbabilityTransform:
    """Fit the transform of a vector column. The most frequent length is the valid one.

    Args:
        name: The column.
        training_batch: Rows that the parts' baseline counts exclude.
        parser: Supplies the missing tokens.

    Returns:
        A `ProbabilityTransform` if the vectors are non-negative and sum to 1.

    Raises:
        InputError: The column has too few vectors, or they are too long.
    """
    vectors = [parse_vector(value, parser) for value in to_list(training_batch.columns[name])]
    lengths = Counter(len(vector) for vector in vectors if isinstance(vector, np.ndarray))
    dimension = max(lengths.keys() - {0}, key=lambda length: (lengths[length], length), default=0)
    if 2 * lengths[dimension] < sum(vector is INVALID for vector in vectors) + lengths.total():
        raise InputError(
            f"--vector: most values of {name!r} are not lists of numbers of one length; "
            "store each as a list, or as text such as [0.1, 0.2] with every element written out"
        )
    if dimension > limits.MAX_VECTOR_DIMENSION:
        raise InputError(
            f"--vector: {name!r} has {dimension:,} dimensions; "
            f"the limit is {limits.MAX_VECTOR_DIMENSION:,}"
        )
    matrix = parse_vectors(vectors, max(dimension, 1), parser)[0]
    valid_vectors = matrix[~np.isnan(matrix[:, 0])].astype(np.float64)
    if len(valid_vectors) < MIN_TRAINING_ROWS:
        raise InputError(
            f"--vector: {name!r} has {len(valid_vectors)} vectors in the quarter of the rows that "
            f"fits its transform, and needs {MIN_TRAINING_ROWS}; fit on more rows"
        )
    if dimension > 1 and _is_distribution(valid_vectors).mean() >= _MIN_PROBABILITY_ROW_SHARE:
        return ProbabilityTransform(name=name, dimension=dimension)
    mean = valid_vectors.mean(axis=0)
    valid_vectors -= mean
    scale = np.sqrt(np.vecdot(valid_vectors, valid_vectors).mean())
    return VectorTransform(
        name=name,
        dimension=dimension,
        mean=encode_matrix(mean),
        components=encode_matrix(_compute_principal_axes(valid_vectors)),
        scale=float(f"{scale:.6g}") or 1.0,
    )


def _compute_principal_axes(centered: FloatArray) -> FloatArray:
    """Randomized SVD (Halko, Martinsson and Tropp, 2011), whose cost is linear in both sizes."""
    basis = np.random.default_rng(0).normal(size=(centered.shape[1], 2 * _MAX_COMPONENTS))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    _, singular_values, rotation = np.linalg.svd(centered @ basis, full_matrices=False)
    max_variance = _MAX_EXPLAINED_VARIANCE * np.vdot(centered, centered)
    count = np.count_nonzero(np.cumsum(singular_values**2) < max_variance)
    axes = rotation[: min(max(count, 1), _MAX_COMPONENTS)] @ basis.T
    # The sign of an axis is arbitrary, so fix it by its largest element.
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1)
    return np.asarray(axes * np.sign(largest))


def _is_distribution(matrix: FloatArray) -> np.ndarray:
    sum_errors = np.abs(matrix.sum(axis=1) - 1)
    return np.asarray((matrix.min(axis=1) >= 0) & (sum_errors <= _PROBABILITY_SUM_TOLERANCE))


def _quantize_norms(norms: FloatArray) -> FloatArray:
    """Round `norms` to steps of 1%, on a grid that includes 0 and 1."""
    with np.errstate(divide="ignore"):
        steps = np.rint(np.log(norms) / _LOG_NORM_STEP)
    return np.asarray(np.exp(steps * _LOG_NORM_STEP))
