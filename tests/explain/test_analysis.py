"""Ranking, onset and disclosure, on simulated traffic. benchmarks/explain.py runs more seeds."""

import msgspec
import numpy as np
import pytest

from tests.explain.simulation import (
    GLOBAL_FAULTS,
    LOCALIZED_FAULTS,
    START_MS,
    explain_columns,
    get_onset_error_ms,
    make_scenario,
)

MINUTE_MS = 60_000
MECHANISMS = {"mix": "mix", "customer": "single_sender"}


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("fault", LOCALIZED_FAULTS)
def test_true_cause_ranks_first(fault, seed):
    scenario = make_scenario(fault, seed)
    explanation = explain_columns(scenario.columns)
    cause = explanation.causes[0]
    assert (cause.field, cause.value) == (scenario.field, scenario.value)
    assert cause.mechanism == MECHANISMS.get(fault, "within")
    assert cause.share > 0.85
    assert explanation.candidate_fields >= 29


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("fault", GLOBAL_FAULTS)
def test_global_change_names_no_cause(fault, seed):
    explanation = explain_columns(make_scenario(fault, seed).columns)
    assert (explanation.conclusion, explanation.causes) == ("everywhere", ())


def test_few_rows_are_inconclusive():
    scenario = make_scenario("null_everywhere", 1)
    row_count = np.searchsorted(scenario.columns["time"].astype(np.int64), scenario.onset_ms) + 30
    columns = {name: values[:row_count] for name, values in scenario.columns.items()}
    columns["income"][-30::2] = np.nan
    columns["income"][-20:] = np.nan
    assert explain_columns(columns).conclusion == "inconclusive"


def test_stable_traffic_shows_no_drift():
    explanation = explain_columns(make_scenario(None, 1).columns)
    assert (explanation.conclusion, explanation.onset) == ("no_drift", None)


def test_sampled_onset_is_within_minutes():
    scenario = make_scenario("null", 3, row_count=100_000)
    columns = {name: scenario.columns[name] for name in ("time", "income", "app_version")}
    explanation = explain_columns(columns)
    assert explanation.sampled_rows == 30_000
    assert get_onset_error_ms(explanation, scenario) < 2 * MINUTE_MS
    assert explain_columns(columns) == explanation


def test_records_and_values_show_the_fault():
    scenario = make_scenario("null", 4)
    columns = scenario.columns
    columns["income"] = np.nan_to_num(columns["income"], nan=-999)
    explanation = explain_columns(columns)
    assert [(entry.value, entry.previous_share) for entry in explanation.values] == [("-999", 0)]
    indices = [record.offset - 1 for record in explanation.records]
    assert columns["income"][indices].tolist() == [-999] * 5
    assert set(columns["app_version"][indices]) == {"7.2"}


def test_ended_fault_is_located():
    scenario = make_scenario("unit", 5, row_count=20_000)
    columns = scenario.columns
    has_ended = columns["time"].astype(np.int64) > scenario.onset_ms + 180 * MINUTE_MS
    columns["income"][has_ended & (columns["app_version"] == "7.2")] /= 60
    explanation = explain_columns(columns)
    assert explanation.causes[0].format_slice() == "app_version=7.2"
    assert get_onset_error_ms(explanation, scenario) < 10 * MINUTE_MS


@pytest.mark.parametrize(
    ("fault", "expected"), [("unit", ["app_version"]), ("shift_everywhere", [])]
)
def test_sample_without_earlier_rows(fault, expected):
    scenario = make_scenario(fault, 6, row_count=20_000)
    is_after = scenario.columns["time"].astype(np.int64) >= max(scenario.onset_ms, START_MS)
    explanation = explain_columns(
        {name: values[is_after] for name, values in scenario.columns.items()}
    )
    assert explanation.onset is None
    assert [cause.field for cause in explanation.causes[:1]] == expected


def test_two_faulty_levels_are_combined():
    scenario = make_scenario(None, 7)
    columns = scenario.columns
    is_after = columns["time"].astype(np.int64) >= scenario.onset_ms
    columns["income"][is_after & np.isin(columns["region"], ["east", "west"])] = np.nan
    cause = explain_columns(columns).causes[0]
    assert (cause.field, set(cause.value.split(", "))) == ("region", {"east", "west"})


@pytest.mark.parametrize(
    ("field", "template"),
    [
        ("contact", "person{}@example.com"),
        ("account_id", "account{}"),
        ("origin", "10.1.2.{}"),
        ("session", "3f2c9a1e-77aa-4c21-9d0e-00000000000{}"),
        ("header:Authorization", "Basic dXNlcjpodW50ZXI{}"),
        ("header:apikey", "hunter{}"),
        ("client.dbPassword", "hunter{}"),
        ("client_secret_v2", "hunter{}"),
    ],
)
def test_ids_and_personal_values_are_withheld(field, template):
    columns = make_scenario("null", 8).columns
    values = [template.format(version[-1]) for version in columns["app_version"]]
    explanation = explain_columns(
        {"time": columns["time"], "income": columns["income"], field: values}
    )
    assert (explanation.causes[0].field, explanation.causes[0].value) == (field, None)
    assert template.format(2) not in msgspec.json.encode(explanation).decode()
