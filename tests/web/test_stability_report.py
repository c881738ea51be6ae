"""`stream-psi reports --format html`."""

import re

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from stream_psi.data.timezones import HOUR_MS
from tests.servers.process import ROOT
from tests.web.browser import get_text, get_texts, open_url
from tests.web.fixture import get_day_start_ms, make_baseline, make_day

APRIL = range(31, 61)
WINDOWS = {"daily": {"every": "1d"}, "all_day": {"span": "24h", "every": "12h"}}


def add_score(frame):
    return frame.assign(score=600 + 20 * frame["amount"] + frame["age"])


def compute_psi(expected, actual, edges):
    counts = np.array([np.histogram(v, [-np.inf, *edges, np.inf])[0] for v in (expected, actual)])
    counts = counts[:, counts.any(axis=0)] + 0.5
    p, q = counts / counts.sum(axis=1, keepdims=True)
    return ((q - p) * np.log(q / p)).sum()


@pytest.fixture
def run_report(deployment, capsys):
    """Return the report's URL, or the error message, and the notes."""

    def run_command(*arguments, status=0):
        command = ["reports", "--config", str(deployment.config), "--format", "html", *arguments]
        assert main(command) == status
        stdout, stderr = capsys.readouterr()
        path = deployment.directory / "report.html"
        path.write_text(stdout)
        return path.as_uri(), stderr

    return run_command


def test_month_matches_numpy(desktop, deployment, run_report):
    training = add_score(make_day(0, 4000, seed=0))
    baseline = Baseline.fit(training, ["amount", "age", "score"], output="score")
    days = [add_score(make_day(index, 100, shift=3 * (40 <= index < 50))) for index in range(65)]
    deployment.add_monitor(baseline, windows=WINDOWS, policy={"min_rows": 50}).feed(*days)
    (deployment.directory / f"{baseline.id}.json").unlink()
    url, notes = run_report()
    open_url(desktop, url)

    april = pd.concat(days[index] for index in APRIL)
    psi = {
        name: compute_psi(training[name], april[name], feature.edges)
        for name, feature in baseline.features.items()
    }
    assert "from 2024-04-01T00:00:00+00:00 up to, but not including, 2024-05-01T00" in notes
    summary = get_text(desktop, "#summary")
    assert "3,000 observations in 30 daily windows" in summary
    assert f"score, is {psi['score']:.3f}. Its classification is: Significant shift" in summary
    assert get_texts(desktop, "#bins caption") == [
        f"amount: CSI {psi['amount']:.3f}, Significant shift",
        f"age: CSI {psi['age']:.3f}, Stable",
    ]
    assert get_texts(desktop, "#trend thead th") == ["Variable", "Mar 2024", "Apr 2024"]
    assert get_texts(desktop, "#trend tbody td")[1] == f"{psi['score']:.3f}"
    [incident] = get_texts(desktop, "#incidents tbody tr")
    assert re.match(r"Wed 10 Apr 2024 12:00 UTC .* Apr 2024 .* (amount|score), ", incident)
    assert "4,000 rows from 1 Mar 2024" in get_text(desktop, "#basis")
    assert "requires 50 observations" in get_text(desktop, "#basis")
    assert not desktop.locator("script").count()
    assert desktop.pdf().startswith(b"%PDF")


def test_each_baseline_counts_own_days(desktop, deployment, run_report):
    old = make_baseline()
    new = make_baseline(1, segment="region")
    days = [make_day(index, 100) for index in range(11)]
    reload_ms = get_day_start_ms(4) + 13 * HOUR_MS
    deployment.add_monitor(old, now_ms=get_day_start_ms(0))
    deployment.feed(*days[:4], days[4][:50], now_ms=reload_ms)
    deployment.add_monitor(new, now_ms=reload_ms).feed(*days, now_ms=get_day_start_ms(11) - 1)
    open_url(desktop, run_report("--from", "2024-03-02", "--to", "2024-03-08")[0])
    assert get_texts(desktop, "#summary h3") == [
        f"2 Mar 2024 to 4 Mar 2024, baseline {old.id}",
        f"5 Mar 2024 to 8 Mar 2024, baseline {new.id}",
    ]
    assert re.findall(r"(\d+) observations", get_text(desktop, "#summary")) == ["300", "400"]
    assert "designates no model score" in get_text(desktop, "#summary")
    assert len(get_texts(desktop, "#segments tbody tr")) == 2


def test_duplicate_batch_is_excluded(desktop, deployment, run_report):
    deployment.add_monitor(make_baseline(), windows={"lot": {"batch": "lot", "expected_rows": 400}})
    deployment.feed(make_day(0), make_day(1), make_day(1))
    open_url(desktop, run_report()[0])
    assert "400 observations in 1 lot window" in get_text(desktop, "#summary")
    assert "unexpected batches were excluded: 1" in get_text(desktop, "#summary")


def test_ambiguous_request_is_refused(deployment, run_report):
    deployment.add_monitor(make_baseline(), windows=WINDOWS).feed(*map(make_day, range(3)))
    assert "use --window daily" in run_report("--window", "all_day", status=2)[1]
    assert "check --from and --to" in run_report("--from", "2030-01-01", status=2)[1]
    deployment.add_monitor(make_baseline(), "other")
    assert "needs one --monitor" in run_report(status=2)[1]


def test_points_shift_matches_scorecard(desktop, deployment, run_report):
    def compute_mean_points(frame):
        return np.where(frame["amount"] > 0, 30, 10).mean()

    training = make_day(0, 4000, seed=0)
    bins = {"amount": {"edges": [0], "closed": "right", "points": [10, 30]}}
    deployment.add_monitor(Baseline.fit(training, ["amount"], bins_file=bins))
    deployment.feed(make_day(0, shift=1), make_day(1))
    open_url(desktop, run_report()[0])
    shift = compute_mean_points(make_day(0, shift=1)) - compute_mean_points(training)
    printed_shift = re.search(r"mean score by (\S+) points", get_text(desktop, "#summary"))[1]
    assert float(printed_shift) == pytest.approx(shift, abs=0.006)
    assert get_texts(desktop, "#bins tbody td:first-of-type") == ["10", "30"]


def test_release_1_store_is_not_migrated(deployment, run_report):
    content = (ROOT / "tests/compatibility/release_1/store.sqlite3").read_bytes()
    path = deployment.directory / "old.db"
    path.write_bytes(content)
    deployment.config.write_text(
        "store: {url: 'sqlite:///old.db'}\nmonitors: {shop: {topic: t, baseline: b.json}}"
    )
    run_report("--monitor", "model")
    assert "covers 1,200 observations" in (deployment.directory / "report.html").read_text()
    assert path.read_bytes() == content
