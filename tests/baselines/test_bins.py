"""Where a feature's bins lie."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi import Baseline, limits
from stream_psi.baselines.fitting.value_counts import NumberCounter

NORMAL = np.random.default_rng(0).normal(size=2000)


def fit_feature(values, **options):
    return Baseline.fit({"x": values}, **options).features["x"]


def get_occupied_bins(feature):
    return {
        label: count for label, count in zip(feature.labels, feature.counts, strict=True) if count
    }


@pytest.mark.parametrize(("row_count", "bin_count"), [(2000, 10), (200, 10), (140, 7), (50, 5)])
def test_quantile_bins_have_equal_mass(row_count, bin_count):
    feature = fit_feature(NORMAL[:row_count])
    values = np.sort(NORMAL[:row_count])
    size = row_count // bin_count
    midpoints = (values[size - 1 : -1 : size] + values[size::size]) / 2
    assert feature.counts == (0, *[size] * bin_count, 0, 0)
    assert feature.edges[1:-1] == pytest.approx(midpoints)


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([0] * 950 + [1] * 50, [950, 50]),
        ([1, 2, 5] * 100, [100, 100, 100]),
        (np.r_[np.zeros(9990), np.arange(1, 11)], [9990, 10]),
        (np.r_[np.zeros(9800), np.arange(1, 201)], [9800, 50, 50, 50, 50]),
        (np.r_[np.zeros(9500), np.arange(1, 496)], [9500, *[55] * 9]),
    ],
)
def test_tie_gets_its_own_bin(values, counts):
    assert list(get_occupied_bins(fit_feature(values)).values()) == counts


def test_codes_end_at_their_own_values():
    assert fit_feature([1, 2, 5] * 100).edges == (0.5, 1.5, 2.5, 4.5, 5.5)


def test_sentinels_get_narrow_bins():
    feature = fit_feature([*range(100)] * 20 + [-9] * 120 + [-7] * 8 + [999] * 30)
    bins = get_occupied_bins(feature)
    assert (bins["[-9.5, -8.5)"], bins["[-7.5, -6.5)"], bins["[998.5, 999.5)"]) == (120, 8, 30)
    assert list(bins.values())[2:-1] == [100, 100, *[200] * 8, 100, 100]


def test_closed_side_keeps_quantile_bins():
    values = [*range(100)] * 20 + [-1] * 120
    assert fit_feature(values, closed="right").counts == fit_feature(values).counts


def test_overflow_edges_lie_far_out():
    edges = fit_feature([*range(100)] * 20).edges
    assert (edges[0], edges[-1]) == (-0.5, 189)


def test_integer_quantity_keeps_deciles():
    minutes = np.random.default_rng(0).lognormal(4, 0.5, 20_000).round()
    assert len(get_occupied_bins(fit_feature(minutes))) == 10


def test_maximum_bin_count_is_reachable():
    feature = fit_feature(np.tile(NORMAL, 2), bins=limits.MAX_BINS)
    assert len(get_occupied_bins(feature)) == limits.MAX_BINS


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.tuples(st.floats() | st.integers(-9, 9), st.integers(1, 60)), min_size=1, max_size=30
    ),
    st.integers(2, 20),
    st.sampled_from(["quantile", "width"]),
    st.sampled_from(["left", "right"]),
)
def test_counts_match_numpy(runs, bin_count, method, closed):
    values = np.repeat([float(value) for value, _ in runs], [count for _, count in runs])
    baseline = Baseline.fit(
        {"x": values}, numeric=["x"], bins=bin_count, method=method, closed=closed
    )
    feature = baseline.features["x"]
    present = values[~np.isnan(values)]
    bin_indices = np.digitize(present, feature.edges, right=closed == "right")
    counts = np.bincount(bin_indices, minlength=len(feature.edges) + 1)
    assert feature.counts == (*counts, len(values) - len(present))
    assert method == "quantile" or not feature.edges or counts.all()
    assert baseline.compare({"x": values})["features"]["x"]["psi"] in (0, None)


def test_equal_widths_merge_empty_bins():
    assert fit_feature(np.linspace(0, 10, 1001), method="width", bins=5).edges == (2, 4, 6, 8)
    assert len(fit_feature(np.r_[NORMAL, 1e6], method="width").edges) == 1


def test_settings_apply_by_feature():
    table = {"a": NORMAL, "b": NORMAL, "code": np.arange(2000) % 3}
    baseline = Baseline.fit(table, bins={"a": 4}, method={"B": "width"}, categorical=["code"])
    assert baseline.features["a"].counts == (0, 500, 500, 500, 500, 0, 0)
    assert baseline.features["b"].edges == pytest.approx(np.histogram_bin_edges(NORMAL, 10)[1:-1])
    assert sorted(baseline.features["code"].levels) == [("0",), ("1",), ("2",)]


def test_rare_levels_are_not_outside():
    baseline = Baseline.fit({"x": ["a"] * 600 + ["b"] * 391 + ["rare"] * 9})
    assert baseline.features["x"].labels == ("a", "b", "(other)", "(missing)")
    feature = baseline.compare({"x": ["rare"] * 30 + ["new"] * 10})["features"]["x"]
    assert (feature["bins"][2]["current_count"], feature["outside_ratio"]) == (40, 0.25)


@pytest.mark.parametrize(
    ("row_count", "bins", "group_count"), [(10_000, None, 50), (2000, None, 20), (5000, 10, 10)]
)
def test_rare_levels_form_equal_groups(row_count, bins, group_count):
    feature = fit_feature([f"code {index % 500}" for index in range(row_count)], bins=bins)
    assert feature.counts == (row_count // group_count,) * group_count + (0, 0)


def test_unlisted_levels_are_not_outside(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVELS", 50)
    baseline = Baseline.fit({"x": ["a"] * 1000 + [f"v{index}" for index in range(200)]})
    assert (baseline.features["x"].more_levels, baseline.features["x"].rare_levels) == (True, ())
    assert baseline.compare({"x": ["new"] * 20})["features"]["x"]["outside_ratio"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_number_buckets_ignore_order(seed):
    rng = np.random.default_rng(seed)
    values = np.r_[rng.standard_cauchy(30_000), [0.0, -0.0, np.inf, np.nan] * 50]
    results = []
    for batches in ([np.sort(values)], np.array_split(rng.permutation(values), 7)):
        counter = NumberCounter(4096, buffer_size=10_000)
        for batch in batches:
            counter.add(batch)
        buckets = counter.flush()
        results.append(np.array([buckets.lows, buckets.highs, buckets.counts]))
    np.testing.assert_array_equal(*results)
    lows, highs, counts = results[0]
    ordered = np.sort(values)
    assert len(counts) <= 4096
    assert (counts == ordered.searchsorted(highs, "right") - ordered.searchsorted(lows)).all()
    assert counts.sum() == len(values) - 50
