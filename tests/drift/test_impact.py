"""Importances, and performance estimated without labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from stream_psi import Baseline, InputError

IMPORTANCE = pd.Series({"income": 0.75, "age": 0.25})


def make_predictions(seed, mean=0, deviation=1.5):
    """The score ranks well, and is not calibrated."""
    rng = np.random.default_rng(seed)
    income = rng.normal(mean, deviation, 20_000)
    return pd.DataFrame(
        {
            "age": rng.normal(size=20_000),
            "income": income,
            "score": 1 / (1 + np.exp(-2 * income)),
            "default": rng.random(20_000) < 1 / (1 + np.exp(1 - income)),
        }
    )


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1.5), (0.8, 1.5), (-0.5, 0.7)])
@pytest.mark.parametrize("sign", [1, -1], ids=["risk score", "credit score"])
def test_estimates_match_hidden_labels(sign, mean, deviation):
    reference = make_predictions(0)
    current = make_predictions(1, mean, deviation)
    baseline = Baseline.fit(
        reference.assign(score=sign * reference["score"]), output="score", label="default"
    )
    report = baseline.compare(current.drop(columns="default").assign(score=sign * current["score"]))
    performance = report["performance"]
    assert (list(report["features"]), report["output"]) == (["age", "income", "score"], "score")
    assert performance["baseline_positive_rate"] == pytest.approx(reference["default"].mean())
    assert performance["positive_rate"] == pytest.approx(current["default"].mean(), abs=0.012)
    for key, table in (("auc", current), ("baseline_auc", reference)):
        expected = roc_auc_score(table["default"], table["score"])
        assert performance[key] == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(
    ("mean", "deviation", "auc", "positive_rate"),
    [(0, 1.5, 0.8160, 0.3284), (0.8, 1.5, 0.8142, 0.4651), (-0.5, 0.7, 0.6811, 0.2033)],
)
@pytest.mark.parametrize(("bin_count", "auc_tolerance"), [(10, 0.015), (30, 0.006)])
def test_estimates_match_nannyml(bin_count, auc_tolerance, mean, deviation, auc, positive_rate):
    """The expected values are those of `nannyml.CBPE` 0.13.1 on these rows, as one chunk."""
    baseline = Baseline.fit(
        make_predictions(0), ["score"], output="score", label="default", bins=bin_count
    )
    performance = baseline.compare(make_predictions(1, mean, deviation))["performance"]
    assert performance["auc"] == pytest.approx(auc, abs=auc_tolerance)
    assert performance["positive_rate"] == pytest.approx(positive_rate, abs=0.01)


def test_class_output_gives_exact_auc():
    table = make_predictions(0)
    table["grade"] = np.where(table["score"] > 0.7, "decline", "accept")
    table["default"] = np.where(table["default"], "Yes", "No")
    performance = Baseline.fit(table, ["age"], output="grade", label="default").compare(table)[
        "performance"
    ]
    expected = roc_auc_score(table["default"] == "Yes", table["grade"] == "decline")
    assert performance["auc"] == pytest.approx(expected)


def test_unlabelled_rows_are_ignored():
    table = {"score": [0.1, 0.9] * 100, "y": [0, 1, 0, 0, None, None, 1, 1] * 25}
    baseline = Baseline.fit(table, output="score", label="y")
    performance = baseline.compare({"score": [0.9] * 10 + [99] * 10})["performance"]
    assert performance["positive_rate"] == pytest.approx(2 / 3)
    assert baseline.compare({"score": [None] * 20})["performance"]["positive_rate"] is None
    assert baseline.compare({"score": [0.1]})["performance"] is None


def test_one_outcome_is_an_error():
    with pytest.raises(InputError, match="both outcomes"):
        Baseline.fit({"score": [0.1, 0.9] * 10, "y": [1] * 20}, output="score", label="y")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("series.csv", IMPORTANCE.to_csv()),
        ("headerless.csv", IMPORTANCE.to_csv(header=False)),
        ("frame.csv", IMPORTANCE.rename_axis("column").reset_index(name="gain").to_csv()),
        ("european.csv", "std;Importance;Feature\n1;0,75;Income\n1;0,25;Age\n"),
        ("mapping.json", IMPORTANCE.to_json()),
        ("mapping.yaml", "income: 75e-2\nage: .25\n"),
    ],
)
def test_importance_file_gives_ranks(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    table = make_predictions(0)[:200].drop(columns="default")
    baseline = Baseline.fit(table, importance=tmp_path / name)
    features = baseline.compare(table)["features"].values()
    assert [(feature["rank"], feature["importance"]) for feature in features] == [
        (2, 0.25),
        (1, 0.75),
        (3, None),
    ]
    assert baseline == Baseline.fit(table, importance=IMPORTANCE)


def test_parts_inherit_importance(caplog):
    table = {"x": np.arange(50) % 7, "review": ["very good"] * 50}
    importance = {"review": 2, "x": 1, "city_Oslo": 3}
    baseline = Baseline.fit(table, text=["review"], importance=importance).frozen
    assert baseline.feature_ranks == (2, *[1] * len(baseline.source_columns))
    assert "ignored: city_Oslo" in caplog.text
