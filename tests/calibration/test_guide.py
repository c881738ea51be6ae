"""Runs the commands of docs/backtest.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from stream_psi import Baseline
from tests.calibration.helpers import BacktestFixture
from tests.servers.flights import select_days

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(
    r"^```(sh|text)\n(.*?)^```$", (ROOT / "docs/backtest.md").read_text(), re.DOTALL | re.MULTILINE
)
SEPARATOR = "end of block"


def select_blocks(language):
    return [text for block_language, text in BLOCKS if block_language == language]


def test_guide_matches_output_and_faults_page(flights, tmp_path, capsys):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", f"echo {SEPARATOR}\n".join(select_blocks("sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    outputs = re.sub(r" +\n", "\n", process.stdout).split(f"{SEPARATOR}\n")
    for expected, output in zip(select_blocks("text"), outputs, strict=True):
        pattern = ".*".join(map(re.escape, expected.split("...\n")))
        assert re.fullmatch(pattern, output, re.DOTALL), output

    frame = pd.read_csv(tmp_path / "tutorial/year.csv", dtype={"distance": float})
    days = frame["scheduled"].str[:10]
    frame.loc[days == "2013-10-15", "air_time"] *= 60
    frame.loc[days == "2013-10-22", "distance"] *= 1.609
    frame.loc[days == "2013-10-29", "dep_delay"] = None
    frame.loc[days == "2013-11-05", "carrier"] = None
    cli = BacktestFixture(tmp_path / "tutorial", capsys)
    cli.config = cli.directory / "calibrated.yaml"
    frame[days.between("2013-10-14", "2013-11-06") | (days < "2013-02-10")].to_csv(cli.table)
    reports = cli.read_reports()
    daily = {report["period"]: report for report in reports if report["window"] == "daily"}
    paged = {
        (report["start"][:10] if report["window"] == "daily" else report["end"][:10], name)
        for report in reports
        for name, feature in report["features"].items()
        if feature["alert_level"] == 2
    }
    faults = {"10-15": "air_time", "10-22": "distance", "10-29": "dep_delay", "11-05": "carrier"}
    for day, name in (faults | {"02-08": "dep_delay"}).items():
        assert (f"2013-{day}", name) in paged
    # The policy makes dep_delay persist in the daily window, so the sudden one pages for it.
    for day, name in (faults | {"02-08": "dep_delay", "02-09": "dep_delay"}).items():
        feature = daily[f"2013-{day}"]["features"][name]
        assert feature["status"] == "page"
        assert feature["alert_level"] == 2 or name == "dep_delay"


def test_fitted_edges_page_like_deciles(flights):
    def compute_shares(values, edges):
        smoothed = np.array([*np.histogram(values.dropna(), edges)[0], values.isna().sum()]) + 0.5
        return smoothed / smoothed.sum()

    january = select_days(flights, "2013-01-01", "2013-01-28")
    rest = select_days(flights, "2013-01-29", "2013-12-31")
    names = ["dep_delay", "arr_delay", "air_time"]

    def find_paging_days(edges):
        days = set()
        for name in names:
            bounds = [-np.inf, *edges[name], np.inf]
            p = compute_shares(january[name], bounds)
            for day, values in rest.groupby(rest["scheduled"].dt.day_of_year)[name]:
                q = compute_shares(values, bounds)
                days |= {day} if ((q - p) * np.log(q / p)).sum() > 0.25 else set()
        return days

    plain = find_paging_days(
        {name: np.nanquantile(january[name], np.arange(1, 10) / 10) for name in names}
    )
    fitted = find_paging_days(
        {feature.name: feature.edges for feature in Baseline.fit(january[names]).frozen.features}
    )
    assert (len(plain), sum(day - 1 not in plain for day in plain)) == (148, 55)
    assert fitted == plain | {122, 270}  # 2 May and 27 September.
