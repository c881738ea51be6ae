"""Each transform against an independent implementation, and its handling of invalid input."""

import json
import unicodedata

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from sklearn.decomposition import PCA

from stream_psi import Baseline, InputError
from stream_psi.data.arrow import convert_arrow_vectors
from stream_psi.data.batch import RowBatch, dictionary_encode, parse_levels, parse_numbers, to_list
from stream_psi.data.value_parser import ValueParser
from stream_psi.features.fitting import MAX_TRAINING_ROWS, TrainingSample
from stream_psi.features.multivariate import fit_multivariate_transform
from stream_psi.features.pipeline import Transform
from stream_psi.features.text import TextTransform
from stream_psi.features.vector import fit_vector_transform

PARSER = ValueParser()
RANDOM = np.random.default_rng(0)
VECTORS = (RANDOM.normal(size=(400, 40)) / np.sqrt(np.arange(1, 41)) + 1).astype(np.float32)


def make_batch(**columns):
    return RowBatch(len(next(iter(columns.values()))), columns)


def compute_parts(transform, **columns):
    """Return each part by its suffix, as an array with NaN for missing and invalid values."""
    parts = transform.transform(make_batch(**columns), PARSER)
    return {name.partition(":")[2]: parse_numbers(parts[name], PARSER)[0] for name in parts}


VECTOR_TRANSFORM = fit_vector_transform("v", make_batch(v=VECTORS[:300]), PARSER)


def test_vector_parts_match_sklearn():
    training = VECTORS[:300].astype(float)
    held_out = VECTORS[300:].astype(float)
    pca = PCA(16, svd_solver="full").fit(training)
    scale = np.sqrt(training.var(axis=0).sum())
    projections = pca.transform(held_out)
    residuals = np.linalg.norm(held_out - pca.inverse_transform(projections), axis=1)

    parts = compute_parts(VECTOR_TRANSFORM, v=held_out)

    np.testing.assert_allclose(parts["norm"], np.linalg.norm(held_out, axis=1), rtol=0.006)
    np.testing.assert_allclose(parts["residual"], residuals / scale, atol=1e-3)
    for index in range(4):
        np.testing.assert_allclose(
            parts[f"pc{index + 1}"], projections[:, index] / scale, atol=1e-3
        )


@pytest.mark.parametrize(
    "convert",
    [
        lambda matrix: matrix.tolist(),
        lambda matrix: list(matrix),
        lambda matrix: list(matrix[:, None]),
        lambda matrix: list(map(json.dumps, matrix.tolist())),
        lambda matrix: ["{" + ",".join(map(str, row)) + "}" for row in matrix],
        lambda matrix: [np.array2string(row, floatmode="unique", precision=None) for row in matrix],
        lambda matrix: convert_arrow_vectors(pa.array([None, *matrix.tolist()]))[1:],
    ],
    ids=["lists", "arrays", "1 by n", "JSON", "PostgreSQL", "numpy text", "Arrow"],
)
def test_vector_representations_agree(convert):
    expected = compute_parts(VECTOR_TRANSFORM, v=VECTORS[:20])
    np.testing.assert_equal(compute_parts(VECTOR_TRANSFORM, v=convert(VECTORS[:20])), expected)


@pytest.mark.parametrize(
    ("value", "is_invalid"),
    [
        *((value, False) for value in (None, "", float("nan"), [float("nan")] * 40)),
        *((value, True) for value in ([], [1.0] * 39, [1.0] * 41, 3, "[1, 2", {"a": 1})),
        *(([item] + [1.0] * 39, True) for item in (None, "x", [1], 1e300, float("inf"), 10**400)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_vector_affects_only_its_row(value, is_invalid):
    parts = VECTOR_TRANSFORM.transform(make_batch(v=[value, VECTORS[0].tolist()]), PARSER)
    for column in parts.values():
        numbers, invalid = parse_numbers(column, PARSER)
        assert np.isnan(numbers).tolist() == [True, False]
        assert (invalid is not None and invalid.tolist() == [True, False]) == is_invalid


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["a b"] * 50, "not lists of numbers"),
        ([str(np.zeros(2000))] * 50, "every element written out"),
        ([[1, 2]] * 5 + [None] * 50, "has 5 vectors"),
        ([np.zeros(20_000)] * 20, "20,000 dimensions"),
    ],
    ids=range(4),
)
def test_unusable_vector_column_raises(column, message):
    with pytest.raises(InputError, match=message):
        fit_vector_transform("v", make_batch(v=column), PARSER)


def test_probability_parts_match_scipy():
    probabilities = np.vstack([RANDOM.dirichlet([1, 2, 3], 50), [0, 1, 0]])
    transform = fit_vector_transform("p", make_batch(p=probabilities), PARSER)
    parts = compute_parts(transform, p=[*probabilities, [2, -1, 0], [0, 0, 0]])
    entropies = scipy.stats.entropy(probabilities, base=2, axis=1)
    np.testing.assert_equal(parts["class"], [*probabilities.argmax(axis=1), np.nan, np.nan])
    np.testing.assert_allclose(parts["entropy"], [*entropies, np.nan, np.nan], atol=1e-6)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(st.characters(), max_size=12), min_size=1, max_size=5))
def test_text_parts_match_plain_loop(values):
    texts = [unicodedata.normalize("NFC", value.strip()) for value in values]
    predicates = {
        "digits": str.isdecimal,
        "whitespace": str.isspace,
        "uppercase": str.isupper,
        "non_ascii": lambda character: ord(character) > 127,
    }
    for column in (values, dictionary_encode(values)):
        parts = compute_parts(TextTransform(name="t"), t=column)
        lengths = [np.nan if text in PARSER.missing_tokens else len(text) for text in texts]
        np.testing.assert_equal(parts["length"], lengths)
        for name, predicate in predicates.items():
            counts = [sum(map(predicate, text)) for text in texts]
            np.testing.assert_equal(parts[name], np.divide(counts, lengths))


def test_text_script():
    values = ["Zürich", "Привет, Bob", "こんにちは世界", "नमस्ते", "12 + 3", 12, None, ["a"]]
    parts = TextTransform(name="t").transform(make_batch(t=values), PARSER)
    levels, invalid = parse_levels(parts["t:script"], PARSER)
    expected = ["latin", "cyrillic", "cjk", "devanagari", "no letters", "no letters", None, None]
    assert (to_list(levels), np.flatnonzero(invalid).tolist()) == (expected, [7])


def test_distance_matches_scipy_on_gaussian_data():
    covariance = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
    rows = RANDOM.multivariate_normal(np.zeros(3), covariance, 4000)
    columns = {"a": rows[:, 0], "b": np.exp(rows[:, 1]), "c": rows[:, 2]}  # Scale is irrelevant.
    schema = dict.fromkeys(columns, "number")
    transform = fit_multivariate_transform(schema, make_batch(**columns), PARSER)
    parts = compute_parts(transform, **columns)
    expected = [mahalanobis(row, np.zeros(3), np.linalg.inv(covariance)) for row in rows]
    assert list(parts) in (["mahalanobis", "a~b"], ["mahalanobis", "b~a"])
    assert np.median(np.abs(parts["mahalanobis"] - expected)) < 0.08


def test_transforms_round_trip():
    columns = {"a": VECTORS[:, 0], "b": (VECTORS[:, 0] > 1).tolist()}
    schema = {"a": "number", "b": "level"}
    multivariate = fit_multivariate_transform(schema, make_batch(**columns), PARSER)
    for transform in (VECTOR_TRANSFORM, TextTransform(name="t"), multivariate):
        assert msgspec.json.decode(msgspec.json.encode(transform), type=Transform) == transform
    damaged = msgspec.to_builtins(VECTOR_TRANSFORM) | {"dimension": 41}
    with pytest.raises(msgspec.ValidationError, match="41 columns"):
        msgspec.convert(damaged, Transform)


@pytest.mark.parametrize(("row_count", "expected_size"), [(1000, 250), (50_000, MAX_TRAINING_ROWS)])
def test_training_rows_are_held_out(row_count, expected_size):
    table = make_batch(row=np.arange(row_count))

    def split_table(size):
        return [table.slice(slice(start, start + size)) for start in range(0, row_count, size)]

    sample = TrainingSample(split_table(333))
    training_rows = sample.batch.columns["row"]
    held_out = [*batch.columns["row"] for batch in sample.exclude_from(split_table(700))]
    assert training_rows == TrainingSample([table]).batch.columns["row"]
    assert len(training_rows) == pytest.approx(expected_size, abs=40)
    assert sorted([*training_rows, *held_out]) == list(range(row_count))


def test_source_column_has_own_missing_values(caplog):
    vectors = np.random.default_rng(0).normal(size=(300, 3)).tolist()
    table = {"review": ["Fast delivery."] * 300 + ["-"] * 100, "embedding": vectors + ["?"] * 100}
    missing_values = {"review": ["-"], "embedding": ["?"]}
    fitted = Baseline.fit(table, text="review", vector="embedding", missing_values=missing_values)
    updated = Baseline.fit(table, ["review", "embedding"], update=fitted)
    assert updated == fitted
    features = updated.compare(table)["features"]
    assert features["review:length"]["missing_ratio"] == 0.25
    assert features["embedding:norm"]["missing_ratio"] == 0.25
    assert "invalid" not in caplog.text
