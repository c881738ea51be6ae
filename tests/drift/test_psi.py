"""PSI against published figures, feature-engine and plain arithmetic."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from feature_engine.selection import DropHighPSIFeatures
from scipy import stats

from stream_psi import Baseline, InputError, Policy, psi

UNSMOOTHED = {"smoothing": {"value": 0}}


def score_counts(reference, current, policy=None, values=None, edges=None):
    """Return the report of one feature with these counts in its ranges."""
    values = np.arange(len(reference)) if values is None else values
    edges = np.arange(1, len(reference)) - 0.5 if edges is None else edges
    baseline = Baseline.fit({"x": np.repeat(values, reference)}, edges={"x": edges})
    return baseline.compare({"x": np.repeat(values, current)}, policy)["features"]["x"]


def test_psi_matches_known_values():
    assert psi([0.1, 0.4, 0.6, 0.9], [0.2, 0.3, 0.4, 0.7], n_bins=2) == pytest.approx(
        0.274653, abs=1e-6
    )
    assert psi([1, 2, 3, 9], [1, 2, 3, 9]) == 0
    assert psi([5, 5, 5, 5], [0, 5, 10, 100], n_bins=5) == 0


@pytest.mark.parametrize("seed", range(20))
def test_psi_matches_numpy_histograms(seed):
    rng = np.random.default_rng(seed)
    expected, actual = rng.normal(size=(2, 150)).round(seed % 3) * [[1], [1.5]]
    bins = int(rng.integers(1, 30))
    reference, edges = np.histogram(expected, bins)
    current, _ = np.histogram(actual.clip(edges[0], edges[-1]), edges)
    p = reference / 150 + 1e-10
    q = current / 150 + 1e-10
    assert psi(expected, actual, bins) == pytest.approx(((q - p) * np.log(q / p)).sum())


def test_psi_is_finite_for_edge_cases():
    expected = psi([1, 2, 3, 4], [1, 1, 4], 2)
    assert (
        psi([1, None, 2, "3", 4, math.nan], pd.Series([-math.inf, 1, None, math.inf]), 2)
        == expected
    )
    assert (
        psi(pd.Series([1, 2, None, 3, 4], dtype="Int64"), np.array([[1], [1], [4]]), 2) == expected
    )
    for result in (
        psi([-1e308, 1e308], [0]),
        psi([0, 5e-324], [1]),
        psi([0, 1, math.inf], [1], eps=0),
    ):
        assert type(result) is float
        assert math.isfinite(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], [1]), "expected holds no number"),
        (([1, 2], [None]), "actual holds no number"),
        (([1, "a"], [1]), r"expected\[1\] is 'a'"),
        (([[1, 2], [3, 4]], [1]), "flat sequence"),
        (([1, 2], [1], 0), "n_bins"),
        (([1, 2], [1], 2, -1), "eps"),
    ],
)
def test_psi_rejects_invalid_input(arguments, message):
    with pytest.raises(InputError, match=message):
        psi(*arguments)


def test_import_loads_no_heavy_modules():
    code = (
        "import sys; from stream_psi import psi, Baseline;"
        "baseline = Baseline.fit({'x': [1, 2, 3], 'y': list('aab')});"
        "baseline.compare({'x': [1], 'y': ['a']}); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy_modules = {
        "confluent_kafka",
        "sqlalchemy",
        "prometheus_client",
        "http.server",
        "pandas",
        "polars",
        "pyarrow",
    }
    assert "stream_psi.api.baseline" in loaded
    assert not loaded & heavy_modules


def test_five_bins_match_the_textbook():
    feature = score_counts([20] * 5, [15, 25, 20, 30, 10], UNSMOOTHED)
    assert (round(feature["psi"], 4), feature["status"]) == (0.1354, "warn")


def test_empty_outer_bins_are_inactive():
    edges = [950, 975, 990, 1005, 1020, 1050]
    feature = score_counts(
        [20] * 5, [10, 15, 25, 30, 20], UNSMOOTHED, values=edges[:5], edges=edges
    )
    assert (round(feature["psi"], 4), feature["status"], feature["edges"]) == (
        0.1354,
        "warn",
        edges,
    )


def test_value_on_edge_is_in_upper_bin():
    feature = score_counts([4, 6, 6, 4], [2, 4, 6, 8], values=[-2, -1, 0, 1], edges=[-1, 0, 1])
    assert (round(feature["psi"], 6), feature["status"]) == (0.202499, "warn")
    assert [(b["label"], b["current_count"]) for b in feature["bins"]][2] == ("[0, 1)", 6)


def test_floor_matches_feature_engine():
    feature = score_counts(
        [50] * 10, [0] * 9 + [500], {"smoothing": {"method": "floor", "value": 0.0001}}
    )
    assert feature["psi"] == pytest.approx(8.283089, abs=1e-6)


@pytest.mark.parametrize(
    ("bins", "reference", "current", "ceiling"),
    [(10, 100, 100, 0.338), (10, 400, 400, 0.085), (10, 100, 1000, 0.186), (20, 400, 400, 0.151)],
)
def test_ceiling_matches_published_table(bins, reference, current, ceiling):
    feature = score_counts(
        [reference // bins] * bins, [current // bins] * bins, {"false_alarm_rate": 0.05}
    )
    assert round(feature["noise_ceiling"], 3) == ceiling


@pytest.mark.parametrize("shift", [0, 0.5, 4])
@pytest.mark.parametrize("strategy", ["equal_frequency", "equal_width"])
def test_scores_match_feature_engine(shift, strategy):
    rng = np.random.default_rng(3)
    reference = rng.uniform(0, 5, 2000)
    current = rng.normal(2.5 + shift, 1, 2000)
    frame = pd.DataFrame({"x": np.r_[reference, current], "later": np.repeat([0, 1], 2000)})
    peer = DropHighPSIFeatures(
        split_col="later", cut_off=0, variables=["x"], strategy=strategy
    ).fit(frame)
    is_quantile = strategy == "equal_frequency"
    edges = (
        np.quantile(reference, np.arange(1, 10) / 10)
        if is_quantile
        else np.histogram_bin_edges(reference, 10)[1:-1]
    )
    report = Baseline.fit({"x": reference}, edges={"x": edges}).compare(
        {"x": current}, {"smoothing": {"method": "empty"}}
    )
    p, q = (
        np.array([b[key] for b in report["features"]["x"]["bins"][:-1]])
        for key in ("baseline_count", "current_count")
    )
    # feature-engine replaces only shares of 0, as `empty` does with a value of 0.0001 * n.
    recomputed = score_counts(p, q, {"smoothing": {"method": "empty", "value": 0.0001 * 2000}})
    assert recomputed["psi"] == pytest.approx(peer.psi_values_["x"])


@pytest.mark.parametrize("missing", ["bin", "drop"])
@pytest.mark.parametrize("method", ["laplace", "floor", "epsilon", "empty"])
def test_report_suffices_to_recompute(method, missing):
    rng = np.random.default_rng(1)
    baseline = Baseline.fit({"x": rng.normal(size=500), "c": rng.choice(["a", "b", None], 500)})
    x = np.where(rng.random(80) < 0.2, np.nan, rng.normal(2, 1, 80))
    report = baseline.compare(
        {"x": x, "c": rng.choice(["a", "z"], 80)},
        {"smoothing": {"method": method}, "missing": missing},
    )
    value = report["policy"]["smoothing"]["value"]
    for feature in report["features"].values():
        bins = feature["bins"] if missing == "bin" else feature["bins"][:-1]
        bins = [b for b in bins if b["baseline_count"] or b["current_count"]]
        counts = np.array([[b[key] for b in bins] for key in ("baseline_count", "current_count")])
        n = counts.sum(axis=1, keepdims=True)
        p, q = {
            "laplace": (counts + value) / (n + value * len(bins)),
            "floor": np.maximum(counts / n, value),
            "epsilon": counts / n + value,
            "empty": np.where(counts, counts, value) / n,
        }[method]
        assert [b["contribution"] for b in bins] == pytest.approx((q - p) * np.log(q / p))
        assert feature["psi"] == pytest.approx(sum(b["contribution"] for b in feature["bins"]))
        alpha = report["policy"]["false_alarm_rate"] / report["tests"]
        assert feature["noise_ceiling"] == pytest.approx(
            (1 / n).sum() * stats.chi2.isf(alpha, len(bins) - 1)
        )
    content = dict(report["policy"])
    assert content.pop("version") == Policy(**content).version != Policy(page=0.3).version


def test_small_window_is_inconclusive():
    counts = ([100] * 10, [5, 4, 4, 3, 3, 2, 1, 1, 1, 0])
    assert score_counts(*counts)["status"] == "inconclusive"
    unbounded = score_counts(*counts, {"false_alarm_rate": None})
    assert (unbounded["status"], unbounded["noise_ceiling"]) == ("page", None)


def test_too_few_rows_withhold_the_score():
    feature = score_counts([100, 100], [9, 0])
    assert (feature["psi"], feature["status"], feature["withheld"]) == (None, None, "too_few_rows")
    assert feature["bins"][0]["current_count"] == 9
