"""What `fit` and `compare` print for updates, scorecards and impact."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from tests.runtime.harness import produce, write_config


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, shift in (("before.csv", 0), ("after.csv", 1)):
        rng = np.random.default_rng(shift)
        income = rng.normal(shift, 1, 1000)
        table = {
            "age": rng.normal(3 * shift, 1, 1000),
            "income": income,
            "code": rng.choice([-2, -1, 1, 2], 1000),
            "city": rng.choice(["Oslo", "Bern", "?", "Riga"][: 3 + shift], 1000),
            "y": rng.random(1000) < 1 / (1 + np.exp(-income)),
            "at": pd.date_range("2027-01-01", periods=1000, freq="10min"),
        }
        pd.DataFrame(table).to_csv(name, index=False)

    def run(command, expected_status=0):
        status = main(shlex.split(command))
        captured = capsys.readouterr()
        assert status == expected_status, captured.err
        return captured.out + captured.err

    return run


def test_fit_prints_the_time_range(run_command):
    output = run_command("fit before.csv --timezone Europe/Oslo")
    assert "Times: at, from 2027-01-01T00:00:00+01:00 to 2027-01-07T22:30:00+01:00" in output
    assert "for the noise ceiling and the sudden window" in output
    table = pd.read_csv("before.csv")
    table.assign(at=table["at"].str[:10]).to_csv("dates.csv", index=False)
    assert "needs finer times" in run_command("fit dates.csv")
    assert "History: none" in run_command("fit before.csv --time-field ''")


def test_update_prints_the_changes(run_command):
    assert "Compared with" not in run_command("fit before.csv --features age,income -o m.json")
    old = Baseline.load("m.json")
    output = run_command("fit after.csv --update m.json --features income,code")
    assert "Changed reference: income (a firing alert resolves)" in output
    assert "Added: code" in output
    assert "Unchanged: age (a firing alert keeps firing)" in output
    assert Baseline.load("m.json").features["age"] == old.features["age"]
    assert "Removed: income, code" in run_command("fit after.csv --features age -o m.json")


def test_missing_values_follow_their_name(run_command):
    run_command("fit before.csv --missing-values=?,code=-1,-2 --missing-values=-999")
    baseline = Baseline.load("baseline.json")
    assert baseline.frozen.missing_values == ("?", "-999")
    assert baseline.features["code"].missing_values == ("-1", "-2")


def test_compare_prints_impact(run_command):
    Path("bins.yaml").write_text("income: {edges: [0], points: [10, 30]}")
    Path("importance.csv").write_text("income,2\nage,1\n")
    options = "--bins-file bins.yaml --importance importance.csv --output income --label y"
    assert "Skipped y: the label" in run_command(f"fit before.csv {options}")
    output = run_command("compare baseline.json after.csv")
    shares = [(pd.read_csv(name)["income"] >= 0).mean() for name in ("before.csv", "after.csv")]
    assert output.index("income: PSI") < output.index("age: PSI")
    assert f"Total score shift: {20 * (shares[1] - shares[0]):+.2f} points" in output
    assert "assuming no concept drift" in output
    assert "city: new levels, counted in (other): 'Riga' (" in output
    assert "is frozen" in run_command("compare baseline.json after.csv --closed right", 2)


def test_old_output_option_names_the_fix(run_command):
    assert "use -o" in run_command("fit before.csv --output model", 2)
    for source in ("before.csv", "before.csv --features age", "--config absent.yaml"):
        assert "use -o model.json" in run_command(f"fit {source} --output model.json", 2)
    assert not list(Path().glob("*.json"))


def test_topic_update_equals_file_update(run_command, kafka, tmp_path):
    rows = pd.read_csv("after.csv").assign(embedding=np.eye(4).tolist() * 250)
    rows.to_json("after.jsonl", orient="records", lines=True)
    topic = kafka.create_topic(partitions=1)
    produce(kafka.bootstrap, topic, Path("after.jsonl").read_bytes().splitlines(), partitions=[0])
    monitor = {"topic": topic, "time": {"field": "at"}}
    config = write_config(tmp_path, kafka.bootstrap, {"m": monitor})
    options = "--update baseline.json --vector embedding --output income --label y"
    run_command("fit before.csv --features age,income")
    run_command(f"fit after.jsonl {options} -o from_file.json")
    output = run_command(f"fit --config {config} --to 2027-02-01 {options}")
    assert Baseline.load("baseline.json") == Baseline.load("from_file.json")
    assert "Unchanged: age" in output
    assert "up to, but not including, 2027-02-01T00:00:00+00:00" in output
