"""stream-psi on tables, run and timed exactly as the peers are."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.peers.job import Clock, Job, Outcome
from stream_psi import Baseline
from stream_psi.cli import main


def _get_scores(report) -> dict[str, float]:
    return {name: feature["psi"] for name, feature in report["features"].items()}


def compare(job: Job, clock: Clock) -> Outcome:
    baseline = Baseline.load(job.baseline)
    frame = job.read_frame(job.current)
    with clock:
        report = baseline.compare(frame)
    return report["rows"], _get_scores(report)


def fit(job: Job, clock: Clock) -> Outcome:
    frame = job.read_frame(job.current)
    with clock:
        baseline = Baseline.fit(frame)
    return baseline.rows, _get_scores(baseline.compare(job.read_frame(job.reference)))


def backtest(job: Job, clock: Clock) -> Outcome:
    config = Path(job.baseline).with_name("backtest.yaml")
    monitor = {"topic": "t", "baseline": job.baseline}
    config.write_text(json.dumps({"monitors": {"m": monitor}}))
    with redirect_stdout(io.TextIOWrapper(output := io.BytesIO(), write_through=True)), clock:
        main(["backtest", job.current, "--config", str(config), "--time-field", "ts", "--json"])
        lines = output.getvalue().splitlines()
    reports = [report for report in map(json.loads, lines) if report["window"] == "daily"]
    return sum(report["rows"] for report in reports), _get_scores(reports[-1])
