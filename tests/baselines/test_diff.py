"""Which references differ between two baselines."""

import numpy as np
import pytest

from stream_psi import Baseline
from stream_psi.baselines.diff import diff_baselines

ROW_COUNT = 5000
DISTRIBUTIONS = {
    "normal": lambda rng: rng.normal(size=ROW_COUNT),
    "cauchy": lambda rng: rng.standard_cauchy(ROW_COUNT),
    "counts": lambda rng: rng.poisson(3, ROW_COUNT),
    "sparse": lambda rng: rng.lognormal(size=ROW_COUNT) * (rng.random(ROW_COUNT) < 0.3),
    "interior tie": lambda rng: np.where(rng.random(ROW_COUNT) < 0.5, 1, rng.random(ROW_COUNT) * 2),
    "few levels": lambda rng: rng.choice(list("abcd"), ROW_COUNT),
    "many levels": lambda rng: np.char.add("c", rng.integers(0, 300, ROW_COUNT).astype(str)),
}


def diff_tables(old_table, new_table, **options):
    return diff_baselines(
        Baseline.fit(old_table, **options).frozen, Baseline.fit(new_table, **options).frozen
    )


def test_added_column_changes_no_other():
    x, y, z = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    diff = diff_tables({"x": x, "y": y}, {"z": z, "x": x})
    assert (diff.unchanged, diff.added, diff.removed) == (("x",), ("z",), ("y",))
    assert diff.carry_over(np.array([[2, 1]], np.int8), 0).tolist() == [[0, 2]]
    assert [line.split(" (")[0] for line in diff.describe()] == [
        "Added: z",
        "Removed: y",
        "Unchanged: x",
    ]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_refit_on_like_rows_is_similar(name):
    rng = np.random.default_rng(0)
    for _ in range(5):
        diff = diff_tables({"x": DISTRIBUTIONS[name](rng)}, {"x": DISTRIBUTIONS[name](rng)})
        assert diff.similar == ("x",)
        assert (diff.equivalent_mask.all(), diff.unchanged_mask.any()) == (True, False)


@pytest.mark.parametrize("fault", [-999, np.nan])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_accepted_fault_is_a_change(name, fault):
    rng = np.random.default_rng(0)
    shifted = [*DISTRIBUTIONS[name](rng).tolist(), *[fault] * 1000]
    assert diff_tables({"x": DISTRIBUTIONS[name](rng)}, {"x": shifted}).changed == ("x",)


@pytest.mark.parametrize(("mean", "deviation"), [(0.5, 1), (0, 1.6), (0, 0.6), (100, 1)])
def test_accepted_shift_is_a_change(mean, deviation):
    old, new = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    diff = diff_tables({"x": old}, {"x": mean + deviation * new})
    assert diff.changed == ("x",)
    assert diff.carry_over(np.array([[2]]), 0).tolist() == [[0]]


def test_segments_are_matched_by_name():
    x = np.random.default_rng(0).normal(size=ROW_COUNT)
    diff = diff_tables(
        {"x": x, "site": ["b", "c"] * 2500},
        {"x": x, "site": ["a", "b"] * 2500},
        segment="site",
        features=["x"],
    )
    assert diff.carry_over(np.array([[10], [11], [12]]), -1).tolist() == [[10], [-1], [11]]
