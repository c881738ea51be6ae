"""Simulated traffic, and a directory in which to run the commands on it."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import yaml

from stream_psi.cli import main

MONDAY = "2024-01-01"


def make_traffic(shifts, first=MONDAY, rows=240, every="D", zone="UTC", seed=1):
    """Return a period for each shift of `x`, with evenly spaced rows. `steady` never shifts."""
    random = np.random.default_rng(seed)
    bounds = pd.date_range(first, periods=len(shifts) + 1, freq=every, tz=zone).as_unit("ms").asi8
    sizes = np.broadcast_to(rows, len(shifts))
    times = [
        np.linspace(bounds[index], bounds[index + 1], size, endpoint=False)
        for index, size in enumerate(sizes)
    ]
    period = np.repeat(np.arange(len(shifts)), sizes)
    return pd.DataFrame(
        {
            "time": np.concatenate(times).astype(np.int64),
            "x": random.normal(np.asarray(shifts, float)[period]),
            "steady": random.normal(size=len(period)),
            "lot": [f"lot{index}" for index in period],
        }
    )


def make_spikes(length, shifts):
    return [shifts.get(index, 0) for index in range(length)]


def get_feature_values(reports, key, feature="x"):
    return [report["features"][feature][key] for report in reports]


def find_paging_indices(reports, feature="x"):
    """Return the indices of the reports that left the alert at page."""
    return [
        index
        for index, level in enumerate(get_feature_values(reports, "alert_level", feature))
        if level == 2
    ]


def get_bin_counts(report, side, feature="x"):
    return [bin[f"{side}_count"] for bin in report["features"][feature]["bins"]]


def parse_totals(output):
    """Return the pages and incidents, and then those of the shuffled rows."""
    match = re.search(r"In all: (\d+) pages? in (\d+) .* in time: (\d+) pages? in (\d+) ", output)
    return tuple(map(int, match.groups()))


class BacktestFixture:
    def __init__(self, directory, capsys):
        self.directory = directory
        self._capsys = capsys
        self.config = directory / "config.yaml"
        self.table = directory / "history.csv"

    def run(self, *arguments, status=0):
        try:
            exit_status = main(list(map(str, arguments)))
        except SystemExit as stop:
            exit_status = stop.code
        out, err = self._capsys.readouterr()
        assert exit_status == status, out + err
        return SimpleNamespace(out=out, err=err)

    def fit_baseline(self, frame=None, *options):
        frame = make_traffic([0] * 28, seed=0) if frame is None else frame
        frame.to_csv(self.directory / "baseline.csv", index=False)
        self.run(
            "fit",
            self.directory / "baseline.csv",
            "-o",
            self.directory / "baseline.json",
            "--exclude=time,lot",
            *options,
        )

    def write_inputs(self, frame, window=None, zone="UTC", **monitor):
        if not (self.directory / "baseline.json").exists():
            self.fit_baseline()
        frame.to_csv(self.table, index=False)
        time_section = {"field": "time", "timezone": zone}
        monitor = {"windows": {"w": window or {"every": "1d"}}, "time": time_section, **monitor}
        monitor |= {
            "topic": "events",
            "baseline": "baseline.json",
        }
        self.config.write_text(yaml.safe_dump({"monitors": {"model": monitor}}))
        return self

    def backtest(self, *options, status=0):
        return self.run("backtest", self.table, "--config", self.config, *options, status=status)

    def read_reports(self, *options):
        return [json.loads(line) for line in self.backtest("--json", *options).out.splitlines()]

    def paste_policy(self, proposal):
        """Replace the policy with the text of `proposal`."""
        config = yaml.safe_load(self.config.read_text())
        config["monitors"]["model"].pop("policy", None)
        self.config.write_text(yaml.safe_dump(config) + proposal, encoding="utf-8")
