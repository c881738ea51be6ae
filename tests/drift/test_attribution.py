"""The statistics beside PSI, against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from stream_psi import Baseline, Policy
from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.data.batch import RowBatch
from stream_psi.drift.attribution import get_top_bins
from stream_psi.drift.compare import compare_batches
from stream_psi.drift.metrics import chi_square
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import Scorer


@pytest.mark.parametrize("degrees", [1, 2, 3, 9, 10, 55, 121])
def test_chi_square_matches_scipy(degrees):
    for x in (1e-9, 0.5, degrees, 5 * degrees, 900):
        assert chi_square.compute_p_value(x, degrees) == pytest.approx(
            stats.chi2.sf(x, degrees), rel=1e-9, abs=0
        )
    for alpha in (0.5, 0.01, 1e-9, 1e-106):
        assert chi_square.compute_critical_value(alpha, degrees) == pytest.approx(
            stats.chi2.isf(alpha, degrees)
        )


@pytest.mark.parametrize("missing", ["bin", "drop"])
@pytest.mark.parametrize("seed", range(5))
def test_js_and_p_value_match_scipy(seed, missing):
    rng = np.random.default_rng(seed)
    baseline = Baseline.fit({"x": rng.normal(size=700), "c": rng.choice(["a", "b", None], 700)})
    current = {
        "x": rng.normal(seed / 2, 1, 90),
        "c": rng.choice(["a", "b", None, "new"][: 2 + seed], 90),
    }
    for feature in baseline.compare(current, {"missing": missing})["features"].values():
        bins = feature["bins"] if missing == "bin" else feature["bins"][:-1]
        counts = np.array([(b["baseline_count"], b["current_count"]) for b in bins])
        counts = counts[counts.any(axis=1)].T
        assert feature["js_distance"] == pytest.approx(jensenshannon(*counts))
        p_value = stats.chi2_contingency(counts, correction=False).pvalue
        assert feature["chi2_p_value"] == pytest.approx(p_value, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("mean", "spread", "null_count", "direction"),
    [
        (1, 1, 0, "up"),
        (-1, 1, 0, "down"),
        (0, 3, 0, "wider"),
        (0, 0.3, 0, "narrower"),
        (0, 1, 5000, None),
        (0, 1, 0, None),
    ],
)
def test_direction_follows_the_shift(mean, spread, null_count, direction):
    rng = np.random.default_rng(0)
    baseline = Baseline.fit({"first": rng.normal(size=5000), "x": rng.normal(size=5000)})
    current = np.r_[rng.normal(mean, spread, 5000), [np.nan] * null_count]
    assert (
        baseline.compare({"first": -current, "x": current})["features"]["x"]["direction"]
        == direction
    )


@pytest.mark.parametrize(
    ("share", "shift", "cause"), [(0.9, 0, "mix"), (0.5, 1, "within"), (0.9, 1, "both")]
)
def test_split_tells_mix_from_within(share, shift, cause):
    rng = np.random.default_rng(0)

    def make_traffic(share, shift):
        is_urban = rng.random(8000) < share
        return {
            "income": rng.normal(3 * is_urban + shift, 1),
            "region": np.where(is_urban, "urban", "rural"),
        }

    report = Baseline.fit(make_traffic(0.5, 0), segment="region").compare(
        make_traffic(share, shift)
    )
    assert report["features"]["income"]["segment_split"]["cause"] == cause


def test_min_page_rows_match_the_ceiling():
    values = np.random.default_rng(0).normal(size=1000)
    baseline = Baseline.fit({"x": values})
    [row_count] = Scorer(baseline.frozen, Policy()).compute_min_page_rows()
    ceiling_below, ceiling = (
        baseline.compare({"x": values[:n]})["features"]["x"]["noise_ceiling"]
        for n in (row_count - 1, row_count)
    )
    assert ceiling < 0.25 <= ceiling_below
    assert Scorer(Baseline.fit({"x": values[:40]}).frozen, Policy()).compute_min_page_rows() == [
        None
    ]


def test_top_bins_match_a_sort():
    rng = np.random.default_rng(0)
    layout = HistogramLayout([2, 7, 4], 3)
    contributions = rng.random((3, layout.bin_count))
    top_bins = get_top_bins(layout, contributions, 3)
    for segment, feature in np.ndindex(3, 3):
        expected = np.argsort(-contributions[segment, layout.feature_slices[feature]]).tolist()
        assert top_bins[segment, feature].tolist() == [*expected, -1][:3]


def test_top_bins_give_both_shares():
    baseline = Baseline.fit({"x": list("aaaaabbbcc") * 100})
    assert baseline.compare({"x": list("aaaaabbbcc") * 10})["features"]["x"]["top_bins"] == []
    top_bins = baseline.compare({"x": list("aaaaaacccc") * 10})["features"]["x"]["top_bins"]
    shares = [(top["label"], top["baseline_share"], top["current_share"]) for top in top_bins]
    assert shares == [("b", 0.3, 0), ("c", 0.2, 0.4)]


def test_report_carries_the_in_force_mark():
    baseline = Baseline.fit({"x": list("ab") * 10}).frozen
    comparison = compare_batches(baseline, [RowBatch(10, {"x": ["a"] * 10})], Policy())
    result = MonitorResult("m", "daily", comparison.timezone, comparison.scorer, comparison.result)
    assert result.build_report()["in_force"] is True
    assert replace(result, in_force=False).build_report()["in_force"] is False
