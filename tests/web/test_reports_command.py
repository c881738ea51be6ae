"""`stream-psi reports`."""

import contextlib
import csv
import io
import json
import re
import sqlite3

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from tests.runtime.harness import run_cli
from tests.servers.process import fetch_url
from tests.web.fixture import PageFixture, make_baseline, make_day


@pytest.fixture
def export(deployment, capsys):
    def run_reports(*arguments, status=0):
        assert main(["reports", "--config", str(deployment.config), *arguments]) == status
        stdout, stderr = capsys.readouterr()
        if status:
            assert not stdout
            return stderr
        is_csv = "csv" in arguments
        return list(
            csv.DictReader(io.StringIO(stdout, newline=""))
            if is_csv
            else map(json.loads, stdout.splitlines())
        )

    return run_reports


def get_periods(reports):
    return [report["period"] for report in reports]


def test_export_equals_api_reversed(deployment):
    with deployment.serve():
        deployment.add_monitor(make_baseline()).feed(*(make_day(index, 20) for index in range(230)))
        served = json.loads(fetch_url(f"{deployment.url}/api/reports?limit=1000"))
        lines = run_cli("reports", "--config", deployment.config).stdout.splitlines()
    assert len(served) == 229
    assert list(map(json.loads, lines)) == served[::-1]


def test_postgresql_export_is_read_only(tmp_path, postgres):
    empty_url = postgres.create_database()
    deployment = PageFixture(tmp_path, postgres.create_database())
    with contextlib.closing(deployment.store):
        deployment.add_monitor(make_baseline()).feed(*map(make_day, range(3)))
    assert len(run_cli("reports", "--config", deployment.config).stdout.splitlines()) == 2
    deployment.config.write_text(
        re.sub(r'"url": .*', f'"url": "{empty_url}"', deployment.config.read_text())
    )
    for _ in range(2):
        assert (
            "there is no store"
            in run_cli("reports", "--config", deployment.config, expected_status=2).stderr
        )


def test_filters_select_reports(deployment, export):
    deployment.add_monitor(make_baseline(), "other").feed(*map(make_day, range(2)))
    windows = {"daily": {"every": "1d"}, "lot": {"batch": "lot", "expected_rows": 400}}
    deployment.add_monitor(make_baseline(segment="region"), windows=windows).feed(
        *map(make_day, range(3))
    )
    assert len(export()) == 1 + 3 * (2 + 3)
    assert get_periods(export("--monitor", "other")) == ["2024-03-01"]
    south = export("--window", "lot", "--segment", "region=south")
    assert [report["rows"] for report in south] == [
        (make_day(index)["region"] == "south").sum() for index in range(3)
    ]
    assert "did you mean 'daily'?" in export("--window", "dayly", status=2)
    assert "did you mean 'region=south'?" in export("--segment", "region=suoth", status=2)


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Pacific/Kiritimati"])
def test_dates_use_monitor_timezone(deployment, export, zone):
    deployment.add_monitor(make_baseline(), zone=zone).feed(
        *(make_day(index, 50) for index in range(14))
    )
    assert get_periods(export("--from", "2024-03-09", "--to", "2024-03-11")) == [
        "2024-03-09",
        "2024-03-10",
        "2024-03-11",
    ]
    assert get_periods(export("--from", "2024-03-05T23:59", "--to", "2024-03-06T00:00")) == [
        "2024-03-05"
    ]
    noon = pd.Timestamp("2024-03-05T12:00Z")
    assert get_periods(export("--from", noon.isoformat()))[0] == str(noon.tz_convert(zone).date())
    assert export("--to", "2001-01-01") == []


def test_date_only_batch_is_in_its_day(deployment, export):
    deployment.add_monitor(make_baseline(), windows={"lot": {"batch": "lot", "expected_rows": 400}})
    deployment.feed(
        *(
            make_day(index).assign(time=lambda frame: frame["time"].dt.floor("D"))
            for index in range(3)
        )
    )
    assert get_periods(export("--from", "2024-03-02", "--to", "2024-03-02")) == ["lot-1"]


def test_range_used_is_printed(deployment, capsys):
    deployment.add_monitor(make_baseline(), zone="Europe/Oslo").feed(*map(make_day, range(3)))
    assert main(["reports", "--config", str(deployment.config), "--to", "2024-03-01"]) == 0
    assert "up to, but not including, 2024-03-02T00:00:00+01:00" in capsys.readouterr().err


def test_bad_dates_are_refused(deployment, export):
    assert "--from '03/04/2024' is not a date" in export("--from", "03/04/2024", status=2)
    assert "swap them" in export("--from", "2024-03-05", "--to", "2024-03-04", status=2)


def test_old_reports_keep_policy(deployment, export):
    old = make_baseline()
    new = make_baseline(1, bins=4)
    deployment.add_monitor(old).feed(make_day(0), make_day(1, shift=1), make_day(2))
    before = export()
    deployment.add_monitor(old, policy={"page": 5}).feed(make_day(3))
    deployment.add_monitor(new).feed(make_day(4), make_day(5))
    (deployment.directory / f"{old.id}.json").unlink()
    reports = export()
    assert reports[0] == before[0]
    assert reports[1]["features"]["amount"]["status"] == "page"
    assert [report["policy"]["page"] for report in reports] == [0.25, 0.25, 5, 0.25]
    edges = [tuple(report["features"]["amount"]["edges"]) for report in reports]
    assert edges == [*[old.features["amount"].edges] * 3, new.features["amount"].edges]


def test_csv_row_reproduces_psi(deployment, export):
    deployment.add_monitor(
        make_baseline(segment="region"), policy={"features": {"amount": {"page": 0.5}}}
    )
    deployment.feed(make_day(0), make_day(1, shift=2), make_day(2, 5), make_day(3))
    rows = export("--format", "csv", "--segment", "all")
    assert len(rows) == 9
    assert all(None not in row and None not in row.values() for row in rows)
    for row in rows[:6]:
        counts = np.array(
            [json.loads(row["baseline_counts"]), json.loads(row["current_counts"])], float
        )
        counts = counts[:, counts.any(axis=0)] + float(row["policy_smoothing_value"])
        p, q = counts / counts.sum(axis=1, keepdims=True)
        assert float(row["psi"]) == pytest.approx(((q - p) * np.log(q / p)).sum())
    paging_cells = {
        key: rows[3][key]
        for key in ("feature", "status", "crossing", "direction", "split_cause", "policy_page")
    }
    assert list(paging_cells.values()) == ["amount", "page", "page", "up", "within", "0.5"]
    assert (rows[6]["psi"], rows[6]["withheld"], rows[6]["partial"]) == (
        "",
        "too_few_rows",
        "low_volume",
    )


def test_csv_escapes_formulas(deployment, export):
    names = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "＝1+1", " =2+2", "'quoted"]
    plain_text = 'Zürich, "a"\n=1'

    def make_rows(index, lot):
        return make_day(index, lot=lot).rename(columns={"amount": "=2*2", "region": "@region"})

    baseline = Baseline.fit(make_rows(0, "x"), ["=2*2"], segment="@region")
    deployment.add_monitor(
        baseline, windows={"lot": {"batch": "lot", "expected_rows": 400, "against": "previous"}}
    )
    deployment.feed(*(make_rows(index, lot) for index, lot in enumerate([*names, plain_text])))
    cells = export("--format", "csv")
    assert not [
        cell for row in cells for cell in row.values() if cell.lstrip().startswith(tuple("=+-@＝"))
    ]
    assert [row["period"].removeprefix("'") for row in cells] == get_periods(export())
    assert {row["feature"] for row in cells} == {"'=2*2"}
    assert cells[-1]["period"] == plain_text


@pytest.mark.parametrize("content", [None, b""])
def test_absent_store_is_not_created(deployment, export, content):
    deployment.config.write_text(
        "store: {url: 'sqlite:///none.db'}\nmonitors: {shop: {topic: t, baseline: b.json}}"
    )
    if content is not None:
        (deployment.directory / "none.db").write_bytes(content)
    before = {path: path.read_bytes() for path in deployment.directory.iterdir()}
    assert "there is no store at" in export(status=2)
    assert {path: path.read_bytes() for path in deployment.directory.iterdir()} == before


def test_export_leaves_store_unchanged(deployment, export):
    deployment.add_monitor(make_baseline()).feed(make_day(0), make_day(1)).store.close()
    before = {path: path.read_bytes() for path in deployment.directory.iterdir()}
    assert len(export()) == 1
    assert {path: path.read_bytes() for path in deployment.directory.iterdir()} == before


def test_export_leaves_backup_unchanged(deployment, export):
    deployment.add_monitor(make_baseline()).feed(make_day(0), make_day(1)).store.close()
    with contextlib.closing(sqlite3.connect(file := deployment.store.database.file)) as connection:
        connection.execute("PRAGMA journal_mode=DELETE")  # As VACUUM INTO writes one.
    before = file.read_bytes()
    assert len(export()) == 1
    assert file.read_bytes() == before


def test_newer_or_invalid_store_is_refused(deployment, export):
    deployment.add_monitor(make_baseline()).feed(make_day(0), make_day(1)).store.close()
    with (
        contextlib.closing(sqlite3.connect(deployment.directory / "store.db")) as connection,
        connection,
    ):
        connection.execute("UPDATE stream_psi_about SET schema_version = 99")
    assert "upgrade stream-psi" in export(status=2)
    (deployment.directory / "store.db").write_text("a,b\n" * 100)
    assert "not a database" in export(status=2)
