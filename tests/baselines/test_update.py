"""Fitting some features anew, and keeping the others."""

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline, InputError
from stream_psi.baselines.diff import diff_baselines
from stream_psi.baselines.serde import deserialize_baseline, serialize_baseline


def make_table(seed, row_count=2000, shift=0):
    rng = np.random.default_rng(seed)
    income = rng.normal(shift, 1, row_count)
    return pd.DataFrame(
        {
            "income": income,
            "age": rng.integers(18, 80, row_count),
            "spend": income + rng.normal(0, 0.3, row_count),
            "code": rng.integers(-1, 4, row_count),
            "site": rng.choice(["north", "south"], row_count),
            "review": [f"order {index} was late" for index in range(row_count)],
            "default": rng.random(row_count) < 1 / (1 + np.exp(-income)),
            "at": pd.date_range("2024-01-01", periods=row_count, freq="10min"),
        }
    )


def test_update_matches_segment_in_any_case():
    old = Baseline.fit(make_table(0), ["income"], segment="site")
    assert Baseline.fit(make_table(0), ["income"], segment="SITE", update=old) == old


def test_source_settings_apply_to_derived_features():
    table = {"embedding": np.random.default_rng(0).normal(size=(2000, 4))}
    old = Baseline.fit(make_table(0), ["income"])
    settings = {"bins": {"embedding": 3}, "method": {"embedding": "width"}}
    baseline = Baseline.fit(
        table, vector="embedding", closed={"embedding": "right"}, update=old, **settings
    )
    norm = baseline.features["embedding:norm"]
    assert (len(norm.edges), norm.right_closed) == (2, True)


def test_update_changes_only_named_features():
    old = Baseline.fit(make_table(0), ["income", "age"], segment="site", by="weekday")
    shifted = make_table(1, row_count=1200, shift=2)
    new = Baseline.fit(shifted.drop(columns="age"), ["income", "spend"], update=old)
    diff = diff_baselines(old.frozen, new.frozen)
    assert list(new.features) == ["income", "age", "spend"]
    assert new.features["age"] == old.features["age"]
    assert (diff.changed, diff.unchanged, diff.added) == (("income",), ("age",), ("spend",))
    assert deserialize_baseline(serialize_baseline(new.frozen), "file") == new.frozen
    for segment in new.segments:
        before = old.compare(shifted, segment=segment)["features"]
        after = new.compare(shifted, segment=segment)["features"]
        assert (before["income"]["status"], after["income"]["psi"]) == ("page", 0)
        assert after["age"]["psi"] == before["age"]["psi"]


def test_refitted_feature_keeps_its_settings():
    options = {
        "categorical": ["code"],
        "missing_values": {"code": [-1]},
        "edges": {"age": [30, 50]},
        "closed": {"age": "right"},
        "importance": {"age": 2, "code": 1},
        "output": "income",
        "label": "default",
    }
    names = ["income", "age", "code"]
    old = Baseline.fit(make_table(0), names, **options)
    updated = Baseline.fit(make_table(1), names, update=old)
    assert updated == Baseline.fit(make_table(1), names, **options)


def test_update_refits_whole_transforms():
    options = {"text": ["review"], "multivariate": True}
    old = Baseline.fit(make_table(0), ["income", "spend"], **options)
    new = Baseline.fit(make_table(1, 1500), ["review:length", "multivariate"], update=old)
    refitted = Baseline.fit(make_table(1, 1500), ["income", "spend"], **options)
    assert list(new.features) == list(old.features)
    for name, feature in new.features.items():
        assert feature == (refitted if ":" in name else old).features[name]
    assert new.frozen.transforms == refitted.frozen.transforms


def test_update_may_fit_nothing():
    old = Baseline.fit(make_table(0), ["income", "age"], text=["review"])
    new = Baseline.fit(
        make_table(1), update=old, exclude=["review"], output="income", importance={"age": 1}
    )
    assert (list(new.features), new.frozen.transforms) == (["income", "age"], ())
    assert (new.frozen.output_name, new.frozen.feature_ranks) == ("income", (2, 1))
    assert diff_baselines(old.frozen, new.frozen).unchanged == ("income", "age")


def test_new_missing_values_stay_local():
    old = Baseline.fit(make_table(0), ["age", "code"], missing_values=[18])
    new = Baseline.fit(make_table(0), ["code"], missing_values=[-1], update=old)
    assert (new.frozen.missing_values, new.features["code"].missing_values) == (("18",), ("-1",))
    assert diff_baselines(old.frozen, new.frozen).unchanged == ("age",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name them with --features"),
        ({"features": ["age"], "segment": "site"}, "keeps the baseline's segments"),
        ({"features": ["agee"]}, "did you mean 'age'"),
        ({"exclude": ["incme"]}, "did you mean 'income'"),
        ({"exclude": ["income", "age"]}, "1 to 5000 features"),
        ({"label": "default"}, "--output"),
    ],
)
def test_bad_update_names_the_fix(options, message):
    old = Baseline.fit(make_table(0, 200), ["income", "age"])
    with pytest.raises(InputError, match=message):
        Baseline.fit(make_table(1, 200), update=old, **options)


def test_update_inherits_weight_column():
    tables = [make_table(seed).eval("w = 1 + 9 * (income > 0)") for seed in (0, 1)]
    fitted = Baseline.fit(tables[0], ["income", "age"], weight="w").frozen
    old = Baseline(deserialize_baseline(serialize_baseline(fitted), "baseline.json"))
    updated = Baseline.fit(tables[1], ["income"], update=old)
    expected = Baseline.fit(tables[1], ["income"], weight="w")
    assert updated.features["income"] == expected.features["income"]

    unweighted = make_table(1)
    with pytest.raises(InputError, match=r"weighted by 'w'.*--weight ''"):
        Baseline.fit(unweighted, ["income"], update=updated)
    updated = Baseline.fit(unweighted, ["income"], update=updated, weight="")
    assert updated.features["income"] == Baseline.fit(unweighted, ["income"]).features["income"]
