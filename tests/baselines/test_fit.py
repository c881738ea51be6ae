"""The passes of a fit, and its options."""

from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline, InputError
from stream_psi.baselines.fitting import reservoir
from stream_psi.baselines.fitting.fit import FitOptions, fit_baseline
from stream_psi.data.batch import RowBatch

NORMAL = np.random.default_rng(0).normal(size=2000)
TIMES = pd.date_range("2024-01-01", periods=2000, freq="5min")


def fit_feature(values, **options):
    return Baseline.fit({"x": values}, **options).features["x"]


def make_reader(table, bounds):
    return lambda: (
        RowBatch(end - start, {name: column[start:end] for name, column in table.items()})
        for start, end in pairwise(bounds)
    )


def test_missing_value_matches_any_spelling():
    assert fit_feature([-200, "-200.0", -200.0, 1, 2, 3], missing_values=[-200]).counts[-1] == 3
    assert fit_feature(np.float32([-999.9, 1, 2]), missing_values=[-999.9]).range == (1, 2)


def test_missing_values_apply_by_feature():
    table = {"score": [-1, 1, 2, 3] * 10, "delta": [-1, 1, 2, 3] * 10, "city": list("?abc") * 10}
    baseline = Baseline.fit(table, missing_values={"score": -1, "city": ["?"]})
    features = baseline.compare(table)["features"]
    assert [feature.counts[-1] for feature in baseline.features.values()] == [10, 0, 10]
    assert [feature["missing_ratio"] for feature in features.values()] == [0.25, 0, 0.25]


def test_segments_share_the_edges():
    store = np.random.default_rng(0).choice([1, 2, None], 2000)
    table = {"x": NORMAL, "store": store}
    baseline = Baseline.fit(table, segment="store")
    feature = baseline.features["x"]
    expected, _ = np.histogram(NORMAL[store == 2], [-np.inf, *feature.edges, np.inf])
    assert baseline.segments == ("all", "store=1", "store=2")
    assert baseline.features["store"].kind == "categorical"
    assert feature.segment_counts[1][:-1] == tuple(expected)
    assert baseline.compare(table, segment="store=2")["rows"] == (store == 2).sum()


def test_large_fit_ignores_row_order():
    row_count = 120_000
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=row_count))
    table = {
        "x": x,
        "w": x,
        "flag": (np.arange(row_count) == 123) * 1.0,
        "rare": np.minimum(np.arange(row_count), 1) * 7,
        "code": rng.zipf(1.5, row_count) % 400,
    }
    options = FitOptions(feature_methods={"w": "width"}, categorical=["code"], segment="rare")
    order = rng.permutation(row_count)
    shuffled = {name: column[order] for name, column in table.items()}
    baseline = fit_baseline(make_reader(table, [0, row_count]), options).baseline
    reordered = fit_baseline(make_reader(shuffled, range(0, 120_001, 8000)), options).baseline
    assert (baseline.id, baseline.segments) == (reordered.id, ("all", "rare=0", "rare=7"))
    by_mass, by_width, flag, rare, _ = baseline.features
    assert by_mass.counts[:-1] == tuple(np.histogram(x, [-np.inf, *by_mass.edges, np.inf])[0])
    assert by_mass.counts[1:-2] == pytest.approx([12_000] * 10, rel=0.03)
    assert by_mass.range == (x[0], x[-1])
    assert by_width.edges == pytest.approx(np.histogram_bin_edges(x, 10)[1:-1])
    assert flag.counts == (0, row_count - 1, 1, 0, 0)
    assert (rare.rare_levels, rare.constant) == (("0",), False)


def test_batch_may_lack_a_column():
    batches = [RowBatch(3, {"a": [1, "2.5", None]}), RowBatch(2, {"a": (4, 5.5), "b": ["x", "y"]})]
    a, b = fit_baseline(lambda: batches, FitOptions()).baseline.features
    assert (a.kind, a.range, a.counts[-1]) == ("numeric", (1, 5.5), 1)
    assert (b.kind, b.counts) == ("categorical", (1, 1, 0, 3))


def test_only_time_column_is_the_default():
    table = pd.DataFrame({"x": NORMAL, "at": TIMES})
    baseline = Baseline.fit(table)
    assert baseline == Baseline.fit(table, time_field="at") == Baseline.fit(table, ["x"])
    assert baseline.features["x"].history
    assert baseline.frozen.time_range_ms == (TIMES[0].value // 10**6, TIMES[-1].value // 10**6)
    assert Baseline.fit(table, by="hour").frozen.seasons.by == ("hour",)


def test_ambiguous_time_column_is_unused():
    table = pd.DataFrame({"x": NORMAL, "at": TIMES})
    without_times = Baseline.fit(table[["x"]])
    assert Baseline.fit(table.assign(born=TIMES)) == without_times
    assert Baseline.fit(table, time_field="") == without_times


def test_bad_default_times_do_not_fail(caplog):
    table = {"x": np.tile(NORMAL, 2), "at": ["2024-01-05"] * 1000 + [None] * 3000}
    assert Baseline.fit(table).frozen.time_range_ms is None
    assert "times are not used" in caplog.text


def test_time_field_may_be_several_columns():
    parts = {"year": TIMES.year, "month": TIMES.month, "day": TIMES.day, "h": TIMES.hour}
    baseline = Baseline.fit(pd.DataFrame({"x": NORMAL, **parts}), time_field="year,month,day,h")
    assert (list(baseline.features), list(baseline.skipped)) == (["x"], list(parts))
    assert baseline.frozen.time_range_ms[1] == TIMES[-1].floor("h").value // 10**6


def test_derived_features_use_held_out_rows():
    rng = np.random.default_rng(0)
    table = {"x": NORMAL, "embedding": rng.normal(size=(2000, 12)).tolist()}
    baseline = Baseline.fit(table, vector=["embedding"])
    assert baseline.features["x"] == Baseline.fit(table, ["x"]).features["x"]
    assert baseline.features["embedding:residual"].row_count == pytest.approx(1500, abs=60)
    derived = baseline.compare(table)["features"]["embedding:residual"]["derived"]
    assert derived["source"] == "embedding"
    assert derived["description"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["amont"]}, "no column 'amont'; did you mean 'amount'"),
        ({"missing_values": {"amont": -1}}, "no column 'amont'"),
        ({"bins": 1}, "--bins must be"),
        ({"method": "kmeans"}, "quantile or width"),
        ({"closed": "both"}, "left or right"),
        ({"edges": {"amount": [1, 0]}}, "increasing order"),
        ({"edges": {"amount": [0]}, "categorical": ["AMOUNT"]}, "choose one"),
        ({"text": ["city"], "categorical": ["city"]}, "choose one"),
        ({"features": ["amount"], "categorical": ["city"]}, "add it to --features"),
        ({"segment": "amount"}, "has 2,000 values"),
        ({"by": "weekday"}, "--time-field"),
        ({"by": "season", "time_field": "city"}, "month, weekday or hour"),
        ({"by": "hour", "time_field": "city", "timezone": "Mars"}, "time zone"),
        ({"by": "hour", "time_field": "city"}, "are not times"),
        ({"exclude": ["amount", "city"]}, "no column to use"),
        ({"output": "baseline.json"}, "use -o"),
        ({"label": "city"}, "name it in --output"),
        ({"output": "amount", "label": "city"}, "holds 'a'"),
        ({"output": "amount", "label": "city", "features": ["city"]}, "cannot be a feature"),
        ({"weight": "amount"}, "weight of 0 or more"),
        ({"importance": {"amont": 1}}, "did you mean 'amount'"),
        ({"importance": {"amount": float("nan")}}, "finite number"),
    ],
)
def test_bad_option_names_the_fix(options, message):
    with pytest.raises(InputError, match=message):
        Baseline.fit({"amount": NORMAL, "city": ["a", "b"] * 1000}, **options)


def test_retained_table_is_read_once(monkeypatch):
    rng = np.random.default_rng(0)
    table = {
        "x": [None, *rng.normal(size=2999).tolist()],
        "count": rng.integers(0, 50, 3000).tolist(),
        "long_code": [2**60 + code for code in rng.integers(0, 3, 3000).tolist()],
        "flag": [True, None, False] * 1000,
        "mixed": [True, 1, "a"] * 1000,
        "city": ["Oslo", None, "Bern"] * 1000,
    }
    read = Mock(side_effect=make_reader(table, range(0, 3001, 500)))
    retained = fit_baseline(read, FitOptions()).baseline
    assert read.call_count == 1
    monkeypatch.setattr(reservoir, "MAX_RETAINED_BYTES", 100_000)
    assert fit_baseline(read, FitOptions()).baseline == retained
    assert read.call_count == 4
    assert fit_baseline(read, FitOptions(), row_count=3000).baseline == retained


@pytest.mark.filterwarnings("error")
def test_signaling_nan_is_missing():
    r_missing_value = np.array([0x7FF00000000007A2] * 500, np.uint64).view(np.float64)
    expected = fit_feature(np.concatenate([NORMAL, np.full(500, np.nan)]))
    assert fit_feature(np.concatenate([NORMAL, r_missing_value])) == expected
