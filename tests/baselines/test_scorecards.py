"""A scorecard's own bins and points, and weighted rows."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stream_psi import Baseline, InputError

UNSMOOTHED = {"smoothing": {"value": 0}}
YAML_BINS = """
age:
  edges: [25, 40]
  closed: right
  special: [-9, [-8, -7]]
  points: [10, 25.5, 40, 5, 7, 15]
country:
  levels: [NO, [SE, "010"]]
  points: [30, 20, 0]
"""
CSV_BINS = """feature,bin,points
age,"(25, 40]",25.5
age,"(-inf, 25]",10
age,"(40, inf)",40
age,-9,5
age,"-8, -7",7
age,Missing,15
country,NO,30
country,"SE, 010",20
country,(other),0
"""
SPREADSHEET_BINS = """\ufeffCharacteristic;Bin;Points
age;"(0; 25]";10
;(25, 40];25,5
;(40, 120];40
;-9;5
;-8, -7;7
;(missing);15
;;
country;NO;30
;SE, 010;20
;(other);0
""".replace("\n", "\r\n")


def make_applications(seed, max_age):
    rng = np.random.default_rng(seed)
    ages = [*range(18, max_age), *[-9, -8, -7, np.nan] * 2]
    countries = ["NO", "SE", "010", "DK"]
    return pd.DataFrame({"age": rng.choice(ages, 3000), "country": rng.choice(countries, 3000)})


def compute_age_points(table):
    ages = table["age"]
    points = pd.cut(ages, [-np.inf, 25, 40, np.inf], labels=[10, 25.5, 40]).astype(float)
    return points.mask(ages == -9, 5).mask(ages.isin([-8, -7]), 7).fillna(15)


def fit_bins_file(directory, name, content):
    (directory / name).write_text(content, newline="")
    return Baseline.fit(make_applications(0, 70), bins_file=directory / name)


def test_scorecard_matches_pandas(tmp_path):
    baseline = fit_bins_file(tmp_path, "bins.yaml", YAML_BINS)
    current = make_applications(1, 45)
    age = baseline.compare(current, UNSMOOTHED)["features"]["age"]
    reference_points = compute_age_points(make_applications(0, 70))
    current_points = compute_age_points(current)
    p = reference_points.value_counts(normalize=True)
    q = current_points.value_counts(normalize=True)
    labels = ["(-inf, 25]", "(25, 40]", "(40, inf)", "-9", "-8, -7", "(missing)"]
    assert [entry["label"] for entry in age["bins"]] == labels
    assert age["psi"] == pytest.approx(((q - p) * np.log(q / p)).sum())
    assert age["score_shift"] == pytest.approx(current_points.mean() - reference_points.mean())
    assert (age["closed"], age["direction"], age["outside_ratio"]) == ("right", "down", 0)
    assert baseline.features["age"].range == (18, 69)
    assert baseline.features["country"].levels == (("NO",), ("SE", "010"))


@pytest.mark.parametrize("content", [CSV_BINS, SPREADSHEET_BINS], ids=["plain", "spreadsheet"])
def test_csv_bins_equal_yaml_bins(content, tmp_path):
    from_yaml = fit_bins_file(tmp_path, "bins.yaml", YAML_BINS)
    assert fit_bins_file(tmp_path, "bins.csv", content) == from_yaml


@pytest.mark.parametrize("title", ["Scorecard v3\n", "Scorecard v3,,\n,,\n", "Model: a, b\n\n"])
def test_bins_title_is_skipped(title, tmp_path):
    expected = fit_bins_file(tmp_path, "plain.csv", CSV_BINS)
    assert fit_bins_file(tmp_path, "titled.csv", title + CSV_BINS) == expected


@pytest.mark.parametrize(
    "preamble",
    [
        "",
        ",0\n",
        "Importances\nfeature,importance\n",
        "Importances,\n,\ncolumn,gain\n",
        "Model v3, March\n\nfeature,importance\n",
        "sep=,\nfeature,importance\n",
    ],
)
def test_importance_preamble_is_skipped(preamble, tmp_path):
    path = tmp_path / "importance.csv"
    path.write_text(f"{preamble}age,0.7\ncountry,0.3\n")
    features = Baseline.fit(make_applications(0, 70), importance=path).features
    assert [feature.importance for feature in features.values()] == [0.7, 0.3]


def test_shift_is_unknown_without_points(tmp_path):
    baseline = fit_bins_file(tmp_path, "bins.yaml", YAML_BINS)
    current = make_applications(1, 70)
    assert abs(baseline.compare(current)["features"]["country"]["score_shift"]) < 1
    current.loc[:100, "country"] = None
    assert baseline.compare(current)["features"]["country"]["score_shift"] is None


def test_bins_mapping_accepts_numpy_values():
    table = {"age": [20, 30, 50] * 100, "grade": [1, 2, 3] * 100}
    bins = {
        "age": {"edges": np.array([25, 40]), "points": [np.float64(1.5), 2, None]},
        "grade": {"levels": [1, [2.0, np.int64(3)]]},
    }
    features = Baseline.fit(table, bins_file=bins).features
    assert (features["age"].edges, features["age"].points) == ((25, 40), (1.5, 2, None, None))
    assert features["grade"].counts == (100, 200, 0, 0)


def test_conflicting_bin_options_are_reported(caplog):
    table = make_applications(0, 70)
    bins = {"age": {"edges": [25], "closed": "left"}}
    assert not Baseline.fit(table, bins_file=bins, closed="right").features["age"].right_closed
    assert "age: --closed right is ignored" in caplog.text
    with pytest.raises(InputError, match="in --edges and in --bins-file"):
        Baseline.fit(table, bins_file=bins, edges={"age": [30]})


def test_bins_file_may_exceed_features():
    bins = {"age": {"edges": [30]}, "absent": {"edges": [1]}}
    baseline = Baseline.fit(make_applications(0, 70), ["age"], bins_file=bins)
    assert baseline.features["age"].edges == (30,)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.yaml", "age: {edges: [40, 25]}", "strictly increasing"),
        ("b.yaml", "age: {edge: [25]}", "unknown field `edge`"),
        ("b.yaml", "age: {edges: [25], points: [1]}", "2 bins and 1 points"),
        ("b.yaml", "age: {edges: [25], points: [1, nan]}", "finite"),
        ("b.yaml", "age: {edges: [25], levels: [a]}", "edges and special values are for numeric"),
        ("b.yaml", "age: {special: [-9, -9]}", "exactly one bin"),
        ("b.yaml", "agee: {edges: [25]}", "did you mean 'age'"),
        ("b.yaml", "country: {levels: [NA]}", "means missing"),
        ("b.csv", 'feature,bin\nage,"(-inf, 25]"\nage,"(26, inf)"', "must share an edge"),
        ("b.csv", 'feature,bin\nage,"(-inf, 25]"\nage,"[25, inf)"', "same side"),
        ("b.csv", "feature,bin\nage,(-inf, 25]", "line 2: expected 2 cells, got 3"),
        ("b.csv", "feature,bin\nage,<25\nage,>=25", "as an interval"),
        ("b.csv", "feature,bin\nage,18-25\nage,26-40", "no row of 'age' holds"),
        ("b.csv", "feature,bin,points\ncountry,NO,many", "line 2: 'many' is not a number"),
        ("b.csv", "feature,bin\ncountry,NO\ncountry,NO", "twice"),
        ("b.csv", "feature,bin\ncountry,NO\nCountry,SE", "different spellings"),
        ("b.csv", "age,25", "needs a header"),
        ("b.csv", "", "is empty"),
    ],
)
def test_bad_bins_file_names_the_cause(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit_bins_file(tmp_path, name, content)


def test_rows_on_an_edge_get_a_note(caplog):
    table = {"limit": [50_000] * 11 + [20_000] * 40 + [90_000] * 49}
    edges = {"limit": [50_000]}
    assert Baseline.fit(table, edges=edges, closed="right").features["limit"].counts == (51, 49, 0)
    assert Baseline.fit(table, edges=edges, closed="left").features["limit"].counts == (40, 60, 0)
    assert not caplog.text
    Baseline.fit(table, edges=edges)
    assert "limit: 11% of the rows lie exactly on an edge" in caplog.text


def make_population(seed):
    rng = np.random.default_rng(seed)
    is_bad = rng.random(40_000) < 0.05
    table = {"score": rng.normal(-2.0 * is_bad), "group": np.where(is_bad, "bad", "good")}
    return pd.DataFrame(table)


def test_weights_restore_the_population():
    population = make_population(0)
    is_bad = population["group"] == "bad"
    sample = population.assign(w=np.where(is_bad, 1, 20))[is_bad | (population.index % 20 == 0)]
    effective_rows = sample["w"].sum() ** 2 / (sample["w"] ** 2).sum()
    current = make_population(1)
    unweighted = Baseline.fit(sample, exclude=["w"])
    weighted = Baseline.fit(sample, weight="w", segment="group")
    report = weighted.compare(current)
    score = report["features"]["score"]
    critical_value = stats.chi2.isf(0.01 / report["tests"], 9)
    assert unweighted.compare(current)["features"]["score"]["status"] == "page"
    assert [feature["status"] for feature in report["features"].values()] == ["stable"] * 2
    assert weighted.skipped == {"w": "the weight"}
    assert weighted.features["score"].counts[1:-2] == pytest.approx(
        [effective_rows / 10] * 10, 0.02
    )
    assert score["noise_ceiling"] == pytest.approx(
        (1 / effective_rows + 1 / len(current)) * critical_value, rel=0.01
    )


@pytest.mark.parametrize("weight", [1, 0.001, 250])
def test_equal_weights_change_nothing(weight):
    table = make_population(0)[:1000]
    weighted = Baseline.fit(table.assign(w=weight), weight="w", segment="group")
    assert replace(weighted.frozen, weight=None) == Baseline.fit(table, segment="group").frozen


def test_ambiguous_importance_is_an_error(tmp_path):
    path = tmp_path / "importance.csv"
    path.write_text('feature,importance\nage,980\nincome,"1,250"\n')
    with pytest.raises(InputError, match="line 3: the comma in '1,250'"):
        Baseline.fit({"age": [1, 2], "income": [3, 4]}, importance=path)
