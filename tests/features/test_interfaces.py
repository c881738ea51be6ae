"""Derived features give the same counts through every interface and file format."""

import json

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline, Monitor
from stream_psi.cli import main
from tests.features.embeddings import get_python_sentences
from tests.runtime.harness import ServiceProcess, produce, write_config

ROW_COUNT = 400
FIT_OPTIONS = ["--vector", "embedding,scores", "--text", "review", "--multivariate"]
WINDOWS = {"batch": {"rows": ROW_COUNT}}


@pytest.fixture(scope="module")
def rows():
    """Rows with missing and invalid values."""
    random = np.random.default_rng(0)
    distances = random.lognormal(size=ROW_COUNT).round(3)
    frame = pd.DataFrame(
        {
            "distance": distances,
            "duration": (distances + random.normal(0, 0.2, ROW_COUNT)).round(3),
            "zone": np.where(distances > 1, "far", "near"),
            "embedding": random.normal(size=(ROW_COUNT, 24)).round(6).tolist(),
            "scores": random.dirichlet([1, 1, 1], ROW_COUNT).round(6).tolist(),
            "review": get_python_sentences()[:ROW_COUNT],
        }
    )
    records = frame.to_dict("records")
    records[1] |= {"embedding": None, "scores": None, "review": None, "duration": None}
    records[2] |= {"embedding": [1.0, 2.0], "scores": [3.0, 2.0, 1.0], "review": ""}
    records[3] |= {"review": "007"}
    return records


@pytest.fixture(scope="module")
def directory(tmp_path_factory, rows):
    """Holds the rows in each file format, and baseline.json."""
    directory = tmp_path_factory.mktemp("derived")
    frame = pd.DataFrame(rows)
    frame.to_parquet(directory / "rows.parquet")
    frame.to_csv(directory / "rows.csv")
    frame.to_json(directory / "rows.jsonl", orient="records", lines=True)
    output_path = directory / "baseline.json"
    assert main(["fit", str(directory / "rows.parquet"), "-o", str(output_path), *FIT_OPTIONS]) == 0
    return directory


@pytest.fixture(scope="module")
def expected(directory, rows):
    return get_counts(Baseline.load(directory / "baseline.json").compare(pd.DataFrame(rows)))


def get_counts(report):
    return {
        name: (feature["psi"], [entry["current_count"] for entry in feature["bins"]])
        for name, feature in report["features"].items()
    }


def run_json_command(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_report_describes_parts(directory, rows, expected):
    report = Baseline.load(directory / "baseline.json").compare(pd.DataFrame(rows))
    derived = report["features"]["embedding:residual"]["derived"]
    assert (derived["source"], "subspace" in derived["description"]) == ("embedding", True)
    missing_counts = {name: counts[-1] for name, (_, counts) in expected.items()}
    for name in ("embedding:pc1", "scores:class", "review:length"):
        assert missing_counts[name] == 2
    assert missing_counts["multivariate:mahalanobis"] == 0


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_commands_agree(directory, expected, suffix, capsys, tmp_path):
    path = directory / f"rows.{suffix}"
    baseline_path = directory / "baseline.json"
    main(["fit", str(path), "-o", str(tmp_path / "b.json"), *FIT_OPTIONS])
    assert Baseline.load(tmp_path / "b.json") == Baseline.load(baseline_path)
    assert get_counts(run_json_command(capsys, "compare", baseline_path, path)) == expected
    config = write_config(directory, "127.0.0.1:1", {"m": {"topic": "t", "windows": WINDOWS}})
    assert get_counts(run_json_command(capsys, "backtest", path, "--config", config)) == expected


@pytest.mark.parametrize("method", ["rows", "list", "frame"])
def test_monitor_agrees(directory, rows, expected, method, tmp_path, wait_until):
    store = f"sqlite:///{tmp_path}/store.db"
    with Monitor(
        directory / "baseline.json", windows=WINDOWS, store=store, registry=None
    ) as monitor:
        for item in {"rows": rows, "list": [rows], "frame": [pd.DataFrame(rows)]}[method]:
            monitor.observe(item)
        assert monitor.flush()
        wait_until(monitor.reports)
        assert get_counts(monitor.reports()[0]) == expected


def test_service_agrees(directory, rows, expected, kafka, tmp_path):
    topic = kafka.create_topic(partitions=1)
    produce(kafka.bootstrap, topic, rows)
    monitor = {"topic": topic, "windows": WINDOWS}
    config = write_config(directory, kafka.bootstrap, {"m": monitor}, "service.yaml")
    with ServiceProcess(config) as service:
        service.wait_until(lambda: service.get_reports(window="batch"))
        assert get_counts(service.get_reports(window="batch")[0]) == expected

    for options in (FIT_OPTIONS, []):  # Without --vector, a list is skipped in both.
        assert main(["fit", "--config", str(config), "-o", str(tmp_path / "a"), *options]) == 0
        main(["fit", str(directory / "rows.parquet"), "-o", str(tmp_path / "b"), *options])
        from_topic, from_file = (Baseline.load(tmp_path / name).features for name in "ab")
        assert {name: feature.counts for name, feature in from_topic.items()} == {
            name: feature.counts for name, feature in from_file.items()
        }
