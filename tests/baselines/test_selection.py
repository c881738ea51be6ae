"""Which columns become features, and of which kind."""

from datetime import date, datetime, timedelta

import numpy as np
import pytest

from stream_psi import Baseline, InputError
from stream_psi.baselines.personal_values import detect_personal_values, is_personal_value
from stream_psi.baselines.serde import serialize_baseline

NORMAL = np.random.default_rng(0).normal(size=2000)
PERSONAL_COLUMNS = {
    "contact": [f"user{index}@example.com" for index in range(40)],
    "caller": [f"+4790000{index:03}" for index in range(40)],
    "line": [f"(202) 555-01{index:02}" for index in range(40)],
    "client": [f"192.0.2.{index}" for index in range(40)],
    "tax_code": [f"000-12-34{index:02}" for index in range(40)],
    "pan": [4111111111111111, 5555555555554444, 378282246310005, 4012888888881881],
    "payee": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"],
    "lastName": ["Ash", "Birch", "Cedar", "Elm", "Fir"],
}


def fit_feature(values, **options):
    return Baseline.fit({"x": values}, **options).features["x"]


def test_ids_and_times_are_skipped():
    rng = np.random.default_rng(0)
    times = [datetime(2024, 1, 1) + timedelta(hours=index % 100) for index in range(2000)]
    table = {
        "customer_id": rng.integers(0, 900, 2000),
        "n": rng.permutation(2000),
        "request": [f"r{index:x}" for index in range(2000)],
        "when": times,
        "iso": [time.isoformat() for time in times],
        "us": [f"{time:%m/%d/%Y %I:%M %p}" for time in times],
        "on": [date(2024, 1, 1)] * 2000,
        "ts": [int(time.timestamp() * 1000) for time in times],
        "tags": [["a"]] * 2000,
        "paid": NORMAL,
        "salary": np.sort(rng.choice(200_000, 2000, replace=False)),
        "response_time": np.exp(NORMAL),
    }
    baseline = Baseline.fit(table)
    reasons = [reason.split()[0] for reason in baseline.skipped.values()]
    assert list(baseline.features) == ["paid", "salary", "response_time"]
    assert reasons == ["named", "row", "ids", *["times"] * 5, "lists"]
    assert list(Baseline.fit(table, ["n"]).features) == ["n"]
    assert "customer_id" in Baseline.fit(table, categorical=["customer_id"]).features


@pytest.mark.parametrize(
    "pattern",
    [
        *("%a, %d %b %Y", "%A, %B %d, %Y", "%d.%m.%y", "%d%b%Y:00:00:00", "%Y-%m", "%G-W%V"),
        *("%Y%m", "%Y%m%d", "%b-%Y"),
    ],
)
def test_repeating_dates_are_skipped(pattern):
    days = [(date(2024, 1, 1) + timedelta(index % 90)).strftime(pattern) for index in range(2000)]
    assert Baseline.fit({"x": NORMAL, "billed": days}).skipped == {"billed": "times"}


def test_unordered_epochs_are_skipped():
    shares = np.random.default_rng(0).random(2000)
    table = {"sent": 1.7e12 + shares * 3e10, "revenue": 1e9 + shares * 1e9}
    assert Baseline.fit(table).skipped == {"sent": "times"}


@pytest.mark.parametrize("name", PERSONAL_COLUMNS)
def test_personal_values_are_skipped(name):
    values = (PERSONAL_COLUMNS[name] * 1000)[:2000]
    baseline = Baseline.fit({"x": NORMAL, name: values})
    assert baseline.skipped[name].startswith("personal values")
    assert str(values[0]).encode() not in serialize_baseline(baseline.frozen)
    assert name in Baseline.fit({"x": NORMAL, name: values}, categorical=[name]).features


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("email", ["yes", "no", "unknown"]),
        ("email_domain", ["example.com", "example.org", "a.example", "b.example", "c.example"]),
        ("model", ["ranker@1.2.3", "ranker@2.0"]),
        ("app_version", ["7.2.0.1", "7.2.0.2"]),
        ("product_name", list("abcdefg")),
        ("sku", [str(4000000000000000 + index) for index in range(30)]),
    ],
)
def test_lookalikes_are_not_personal(name, levels):
    assert detect_personal_values(name, levels) is None


@pytest.mark.parametrize("value", ["kim@example.com", "+4790000001", "192.0.2.1"])
@pytest.mark.parametrize(
    "options",
    [{}, {"features": ["city"]}, {"segment": "city"}, {"multivariate": True}],
    ids=str,
)
def test_rare_personal_value_is_not_stored(value, options, caplog):
    table = {"x": NORMAL, "city": ["Oslo", "Bern"] * 985 + [value] * 30}
    baseline = Baseline.fit(table, **options)
    assert baseline.features["city"].counts == (985, 985, 30, 0)
    assert baseline.compare(table)["features"]["city"]["psi"] == 0
    assert value.encode() not in serialize_baseline(baseline.frozen)
    assert "city: personal values are not stored" in caplog.text
    assert value not in caplog.text


def test_late_personal_level_is_not_stored():
    levels = [f"c{index}" for index in range(1500)] * 3 + ["kim@example.com"] * 500
    baseline = Baseline.fit({"x": levels})
    assert b"kim@" not in serialize_baseline(baseline.frozen)


def test_lookalike_levels_are_stored():
    codes = [f"{4000000000000000 + index}" for index in range(30)]
    assert len(fit_feature(codes * 50, categorical=["x"]).levels) == 30
    baseline = Baseline.fit({"app_version": ["7.2.0.1"] * 30 + ["7.2.beta"] * 970})
    assert ("7.2.0.1",) in baseline.features["app_version"].levels


def test_single_value_is_recognized():
    assert is_personal_value("Kim <kim@example.com>")
    assert not is_personal_value("7.2")


def test_skipped_columns_get_advice(caplog):
    table = {
        "x": NORMAL,
        "embedding": NORMAL.repeat(3).reshape(-1, 3).tolist(),
        "review": [f"delivery number {index} was late" for index in range(2000)],
    }
    skipped = Baseline.fit(table).skipped
    assert skipped["embedding"].endswith("use --vector embedding")
    assert skipped["review"].endswith("use --text review")
    caplog.clear()
    Baseline.fit(table, ["review"])
    assert "use --text review" in caplog.text


def test_one_word_leaves_column_numeric(caplog):
    for values in (NORMAL.tolist(), NORMAL.astype(str).tolist(), [1, 2, 3] * 3):
        feature = fit_feature([*values[:5], "#DIV/0!", *values[5:]])
        assert (feature.kind, feature.counts[-1]) == ("numeric", 1)
    assert "x: invalid values count as missing: 1, such as '#DIV/0!' at row 6" in caplog.text


def test_many_words_need_an_option():
    values = [*NORMAL.tolist(), *["?"] * 3000]
    with pytest.raises(InputError, match=r"'x' is 40% numbers.*'\?' at row 2001.*--missing-values"):
        fit_feature(values)
    as_missing = fit_feature(values, missing_values=["?"])
    assert as_missing.counts == fit_feature(values, numeric=["x"]).counts


def test_few_numbers_and_word_are_levels(caplog):
    assert fit_feature(["1", "2", "3", "4+"] * 50).kind == "categorical"
    assert "read as categories" in caplog.text


def test_zero_padded_codes_are_levels():
    assert sorted(fit_feature(["01", "1", "10"] * 50).levels) == [("01",), ("1",), ("10",)]


def test_lone_counter_is_a_feature():
    assert fit_feature(range(200)).counts == (0, *[20] * 10, 0, 0)


def test_fractional_index_is_a_feature():
    assert list(Baseline.fit({"index": NORMAL}).features) == ["index"]
