"""Default bins page on real changes, and stay stable without one."""

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline, Policy
from stream_psi.baselines.binner import Binner
from stream_psi.data.batch import RowBatch
from stream_psi.drift.scorer import Scorer, Status

ROW_COUNT = 5000
LONG_CODES = 1234567890123456781 + np.arange(4)


def make_tie(rng, value, share, scale=1, size=ROW_COUNT):
    """Return log-normal numbers, of which `share` are replaced by `value`."""
    return np.where(rng.random(size) < share, value, rng.lognormal(size=size) * scale)


def make_levels(rng, level_count, size=ROW_COUNT, zipf=0):
    weights = 1 / np.arange(1, level_count + 1) ** zipf
    return np.char.add("c", rng.choice(level_count, size, p=weights / weights.sum()).astype(str))


def make_tenths(rng):
    return rng.integers(0, 11, ROW_COUNT) / 10


def make_new_code(rng, codes, new_code):
    return rng.choice(codes, ROW_COUNT), np.r_[rng.choice(codes, 4000), [new_code] * 1000]


def inject(rng, values, value, share):
    return np.where(rng.random(len(values)) < share, value, values)


def score_feature(reference, current, **options):
    return Baseline.fit({"x": reference}, **options).compare({"x": current})["features"]["x"]


DRIFT_CASES = {
    "zeros fall from 95% to 50%": lambda rng: (make_tie(rng, 0, 0.95), make_tie(rng, 0, 0.5)),
    "zeros fall from 99.9% to 50%": lambda rng: (make_tie(rng, 0, 0.999), make_tie(rng, 0, 0.5)),
    "a tie at the top falls": lambda rng: (make_tie(rng, 999, 0.95), make_tie(rng, 999, 0.5)),
    "a tie in the middle falls": lambda rng: (make_tie(rng, 1, 0.95), make_tie(rng, 1, 0.5)),
    "a fifth in a new level, beside a long tail": lambda rng: (
        make_levels(rng, 100, zipf=1),
        np.where(rng.random(ROW_COUNT) < 0.2, "new", make_levels(rng, 100, zipf=1)),
    ),
    "a 1/0 flag rises": lambda rng: (
        rng.binomial(1, 0.05, ROW_COUNT),
        rng.binomial(1, 0.5, ROW_COUNT),
    ),
    "a true/false flag rises": lambda rng: (
        rng.random(ROW_COUNT) < 0.05,
        rng.binomial(1, 0.5, ROW_COUNT),
    ),
    "a shift beside an outlier": lambda rng: (
        np.r_[rng.normal(size=ROW_COUNT), 1e6],
        rng.normal(0.7, 1, ROW_COUNT),
    ),
    "half turn null": lambda rng: (make_tie(rng, 0, 0), make_tie(rng, np.nan, 0.5)),
    "all turn null": lambda rng: (make_levels(rng, 5), [None] * ROW_COUNT),
    "a new level": lambda rng: (
        make_levels(rng, 5),
        np.r_[make_levels(rng, 5, 4000), ["new"] * 1000],
    ),
    "a new code above the others": lambda rng: make_new_code(rng, [1, 2, 3], 4),
    "a new code beside the commonest": lambda rng: make_new_code(rng, [200] * 8 + [404, 500], 204),
    "a new code between two": lambda rng: make_new_code(rng, [10, 20, 30, 40], 25),
    "a third code": lambda rng: make_new_code(rng, [1, 2], 3),
    "a thirteenth code": lambda rng: make_new_code(rng, range(1, 13), 13),
    "-1 stands in for a count": lambda rng: (
        rng.poisson(1, ROW_COUNT),
        np.r_[rng.poisson(1, 4000), [-1] * 1000],
    ),
    "a new level among 500": lambda rng: (
        make_levels(rng, 500),
        np.r_[make_levels(rng, 500, 4000), ["new"] * 1000],
    ),
    "half of 500 levels vanish": lambda rng: (make_levels(rng, 500), make_levels(rng, 250)),
    "the non-zero 5% grows": lambda rng: (make_tie(rng, 0, 0.95), make_tie(rng, 0, 0.95, 100)),
    "the non-zero 20% grows": lambda rng: (make_tie(rng, 0, 0.8), make_tie(rng, 0, 0.8, 100)),
    "infinities become common": lambda rng: (
        make_tie(rng, np.inf, 0.1),
        make_tie(rng, np.inf, 0.5),
    ),
}
STABLE_CASES = {
    "half null on both sides": lambda rng: (make_tie(rng, np.nan, 0.5), make_tie(rng, np.nan, 0.5)),
    "500 levels": lambda rng: (make_levels(rng, 500), make_levels(rng, 500)),
    "2,000 levels": lambda rng: (make_levels(rng, 2000), make_levels(rng, 2000)),
    "a long tail of levels": lambda rng: (
        make_levels(rng, 5000, zipf=1),
        make_levels(rng, 5000, zipf=1),
    ),
    "one infinity": lambda rng: (
        np.r_[rng.normal(size=ROW_COUNT), np.inf],
        np.r_[rng.normal(size=ROW_COUNT), -np.inf],
    ),
    "float32 then float64": lambda rng: (make_tenths(rng).astype(np.float32), make_tenths(rng)),
    "float64 then float32": lambda rng: (make_tenths(rng), make_tenths(rng).astype(np.float32)),
    "sums that round differently": lambda rng: (
        rng.choice([0.3, 0.1 + 0.2, 1], ROW_COUNT),
        rng.choice([0.3, 0.3, 1], ROW_COUNT),
    ),
    "integers then floats": lambda rng: (
        rng.integers(1, 6, ROW_COUNT),
        rng.integers(1, 6, ROW_COUNT) * 1.0,
    ),
    "a rare new code": lambda rng: (
        rng.integers(1, 4, ROW_COUNT),
        np.r_[rng.integers(1, 4, ROW_COUNT), [9] * 5],
    ),
    "counts with a thin tail": lambda rng: (rng.poisson(2, 300), rng.poisson(2, ROW_COUNT)),
    "integers then text": lambda rng: (
        rng.integers(1, 6, ROW_COUNT),
        (rng.integers(1, 6, ROW_COUNT) * 1.0).astype(str),
    ),
    "true/false then 1/0": lambda rng: (
        rng.random(ROW_COUNT) < 0.3,
        rng.binomial(1, 0.3, ROW_COUNT),
    ),
    "1/0 then True/False text": lambda rng: (
        rng.binomial(1, 0.3, ROW_COUNT),
        (rng.random(ROW_COUNT) < 0.3).astype(str),
    ),
    "both spellings then one": lambda rng: (
        [True, 0, 1, False, False] * 1000,
        [1, 1, 0, 0, 0] * 1000,
    ),
}
# Each case is a sampler of the baseline's population, and a change to one of its samples.
HIDDEN_CHANGES = {
    "-9 becomes -8": (
        lambda rng: inject(rng, rng.integers(0, 100, 10_000), -9, 0.06),
        lambda rng, x: np.where(x == -9, -8, x),
    ),
    "a common -9 partly becomes -8": (
        lambda rng: inject(rng, rng.integers(0, 100, 10_000), -9, 0.15),
        lambda rng, x: np.where(x == -9, inject(rng, x, -8, 0.4), x),
    ),
    "-1 becomes -2": (
        lambda rng: inject(rng, rng.integers(0, 100, 10_000), -1, 0.06),
        lambda rng, x: np.where(x == -1, -2, x),
    ),
    "999 becomes 998": (
        lambda rng: inject(rng, rng.normal(50, 10, 10_000), 999, 0.06),
        lambda rng, x: np.where(x == 999, 998, x),
    ),
    "-999 appears": (
        lambda rng: rng.integers(0, 100, 10_000),
        lambda rng, x: inject(rng, x, -999, 0.09),
    ),
    "-999 appears in incomes": (
        lambda rng: rng.lognormal(11, 1, 10_000),
        lambda rng, x: inject(rng, x, -999, 0.09),
    ),
    "0 appears in incomes": (
        lambda rng: rng.lognormal(11, 1, 10_000),
        lambda rng, x: inject(rng, x, 0, 0.09),
    ),
    "-999 appears in a flag": (
        lambda rng: rng.integers(0, 2, 10_000),
        lambda rng, x: inject(rng, x, -999, 0.09),
    ),
    "a rare -999 spreads": (
        lambda rng: inject(rng, rng.normal(size=10_000), -999, 0.001),
        lambda rng, x: inject(rng, x, -999, 0.09),
    ),
    "999 appears below an outlier": (
        lambda rng: np.r_[rng.normal(size=10_000), 1e6],
        lambda rng, x: inject(rng, x, 999, 0.09),
    ),
    "a heavy tail overflows": (
        lambda rng: rng.standard_cauchy(10_000),
        lambda rng, x: inject(rng, x, 1e9, 0.09),
    ),
    "a new code among 30": (
        lambda rng: 10 * rng.integers(1, 31, 10_000),
        lambda rng, x: inject(rng, x, 5 + 10 * rng.integers(1, 30), 0.2),
    ),
    "a new code among 60": (
        lambda rng: 10 * rng.integers(1, 61, 10_000),
        lambda rng, x: inject(rng, x, 5 + 10 * rng.integers(1, 60), 0.2),
    ),
    "a new code among 200": (
        lambda rng: 10 * rng.integers(1, 201, 10_000),
        lambda rng, x: inject(rng, x, 5 + 10 * rng.integers(1, 200), 0.2),
    ),
    "a new code among 2,000": (
        lambda rng: 10 * rng.integers(1, 2001, 10_000),
        lambda rng, x: inject(rng, x, 5 + 10 * rng.integers(1, 2000), 0.2),
    ),
    "a 101st code": (
        lambda rng: rng.integers(1, 101, 10_000),
        lambda rng, x: inject(rng, x, 101, 0.2),
    ),
    "a 1,001st code": (
        lambda rng: rng.integers(1, 1001, 10_000),
        lambda rng, x: inject(rng, x, 1001, 0.2),
    ),
    "a new code beside the commonest of 200": (
        lambda rng: inject(rng, 10 * rng.integers(1, 201, 10_000), 500, 0.4),
        lambda rng, x: inject(rng, x, 501, 0.2),
    ),
    "a 31st code": (
        lambda rng: rng.integers(1, 31, 10_000),
        lambda rng, x: inject(rng, x, 31, 0.2),
    ),
    "an 11-digit code is replaced": (
        lambda rng: rng.choice([90000000010, 90000000020, 90000000030], 10_000),
        lambda rng, x: np.where(x == 90000000020, 90000000021, x),
    ),
    "a code in the range of epochs is replaced": (
        lambda rng: rng.choice(LONG_CODES[:3] + 10**15 * np.arange(3), 10_000),
        lambda rng, x: x + (x == x.max()),
    ),
    "a 19-digit code is replaced": (
        lambda rng: rng.choice(LONG_CODES[:3], 10_000),
        lambda rng, x: np.where(x == LONG_CODES[2], LONG_CODES[3], x),
    ),
    "300 levels become a random 30": (
        lambda rng: make_levels(rng, 300, 10_000),
        lambda rng, x: rng.choice(rng.choice(np.unique(x), 30, replace=False), 10_000),
    ),
    "300 levels become every tenth": (
        lambda rng: make_levels(rng, 300, 10_000),
        lambda rng, x: rng.choice(np.unique(x)[::10], 10_000),
    ),
}
POPULATIONS = {
    "continuous": lambda rng, size: rng.normal(size=size),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size),
    "counts": lambda rng, size: rng.poisson(2, size),
    "95% zeros": lambda rng, size: make_tie(rng, 0, 0.95, size=size),
    "codes with a rare one": lambda rng, size: rng.choice(
        [1, 2, 3, 4, 9], size, p=[0.5, 0.3, 0.1985, 0.001, 0.0005]
    ),
    "30 codes": lambda rng, size: 10 * rng.integers(1, 31, size),
    "300 codes": lambda rng, size: 10 * rng.integers(1, 301, size),
    "rare sentinel": lambda rng, size: make_tie(rng, -999, 0.003, size=size),
    "rare flag": lambda rng, size: rng.binomial(1, 0.02, size),
    "some nulls": lambda rng, size: make_tie(rng, np.nan, 0.002, size=size),
    "50 levels": lambda rng, size: make_levels(rng, 50, size),
    "500 levels": lambda rng, size: make_levels(rng, 500, size),
    "long tail": lambda rng, size: make_levels(rng, 500, size, zipf=1),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", DRIFT_CASES)
def test_drift_pages(case, seed):
    assert score_feature(*DRIFT_CASES[case](np.random.default_rng(seed)))["status"] == "page"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", HIDDEN_CHANGES)
def test_change_inside_a_decile_pages(case, seed):
    rng = np.random.default_rng(seed)
    sample, change = HIDDEN_CHANGES[case]
    baseline = Baseline.fit({"x": sample(rng)})
    unchanged = sample(rng)
    assert baseline.compare({"x": unchanged})["features"]["x"]["status"] == "stable"
    assert baseline.compare({"x": change(rng, unchanged)})["features"]["x"]["status"] == "page"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_long_codes_with_nulls_stay_exact(suffix, tmp_path):
    frame = pd.DataFrame({"x": pd.array([*LONG_CODES[:3], None] * 50, "Int64"), "y": 0.5})
    path = tmp_path / f"codes.{suffix}"
    if suffix == "jsonl":
        codes = [*LONG_CODES[:3], "null"] * 50
        path.write_text("".join(f'{{"x": {code}}}\n' for code in codes))
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    for table in (frame, path):
        baseline = Baseline.fit(table)
        assert baseline.features["x"].levels == tuple((str(code),) for code in LONG_CODES[:3])
        assert baseline.compare(table)["features"]["x"]["psi"] == 0


@pytest.mark.parametrize("method", ["quantile", "width"])
@pytest.mark.parametrize("case", STABLE_CASES)
def test_no_drift_stays_stable(case, method):
    samples = STABLE_CASES[case](np.random.default_rng(0))
    assert score_feature(*samples, method=method)["status"] == "stable"


@pytest.mark.parametrize("case", [case for case in STABLE_CASES if " then " in case])
def test_respelled_values_are_not_outside(case):
    for options in ({}, {"categorical": ["x"]}):
        feature = score_feature(*STABLE_CASES[case](np.random.default_rng(0)), **options)
        assert (feature["status"], feature["outside_ratio"]) == ("stable", 0)


@pytest.mark.parametrize(("reference", "current"), [(5, 6), (5, 4), (0, 1e-9), ("a", "b")])
def test_moved_constant_is_all_outside(reference, current):
    feature = score_feature([reference] * ROW_COUNT, [current] * ROW_COUNT)
    assert (feature["psi"], feature["withheld"]) == (None, "constant_baseline")
    assert feature["outside_ratio"] == 1


def test_null_column_affects_no_other():
    x, y, shifted = np.random.default_rng(0).normal([[0], [0], [1]], 1, (3, ROW_COUNT))
    nulls = [None] * ROW_COUNT
    baseline = Baseline.fit({"empty": nulls, "x": x, "y": y})
    report = baseline.compare({"empty": nulls, "x": shifted, "y": nulls}, {"missing": "drop"})
    outcomes = [feature["status"] or feature["withheld"] for feature in report["features"].values()]
    assert outcomes == ["constant_baseline", "page", "too_few_rows"]


@pytest.mark.parametrize("name", POPULATIONS)
def test_false_page_rate_is_bounded(name):
    rng = np.random.default_rng(7)
    page_rates = {window_rows: [] for window_rows in (10, 24, 50, 100, 300, 1000)}
    population = RowBatch(100_000, {"x": POPULATIONS[name](rng, 100_000)})
    for _ in range(4):
        baseline = Baseline.fit({"x": POPULATIONS[name](rng, 3000)}).frozen
        binner = Binner(baseline)
        scorer = Scorer(baseline, Policy())
        counts = binner.count_rows(binner.bin_rows(population))[0, :-1]
        for window_rows, rates in page_rates.items():
            windows = rng.multinomial(window_rows, counts / counts.sum(), (2000, 1))
            rates.append((scorer.score(windows).status == Status.PAGE).mean())
    mean_rates = {window_rows: np.mean(rates) for window_rows, rates in page_rates.items()}
    assert max(mean_rates.values()) <= 1.5 * Policy().false_alarm_rate, mean_rates
