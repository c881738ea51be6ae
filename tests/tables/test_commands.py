"""`fit` and `compare` as users run them."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from tests.servers.flights import select_days, write_csv


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """In a directory with before.csv, and after.csv in which `amount` pages and `age` warns."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name, shift in (("before", 0), ("after", 1)):
        table = {"row_id": range(2000), "shop": random.choice(["a", "b"], 2000)}
        table |= {
            "age": random.normal(0.4 * shift, 1, 2000),
            "amount": random.normal(shift, 1, 2000),
        }
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_fit_prints_summary(run_command):
    status, out, _ = run_command(
        "fit before.csv -o b.json --bins 5,age=4 --edges amount=-1,0,1 --missing-values=-200,?"
    )
    lines = [line.split() for line in out.splitlines()]
    assert (status, lines[2][:4]) == (0, ["age", "numeric", "4", "0.0%"])
    assert "Skipped row_id: named like an id." in out
    assert f"A window needs {lines[2][4]} rows" in out
    baseline = Baseline.load("b.json")
    assert (baseline.features["amount"].edges, baseline.frozen.missing_values) == (
        (-1, 0, 1),
        ("-200", "?"),
    )


def test_fit_warns_of_small_baseline(run_command):
    pd.read_csv("before.csv")[:30].to_csv("small.csv", index=False)
    assert "The baseline is too small" in run_command("fit small.csv")[1]


def test_compare_sorts_by_psi(run_command):
    status, out, _ = run_command("compare before.csv after.csv")
    assert (status, [line.split()[:3:2] for line in out.splitlines()[3:6]]) == (
        0,
        [["amount", "page"], ["age", "warn"], ["shop", "stable"]],
    )
    top_decile = pd.read_csv("before.csv")["amount"].quantile(0.9)
    top_bin = out.partition("amount: PSI")[2].splitlines()[2].split()
    assert float(top_bin[0].strip("[,")) == pytest.approx(top_decile, abs=0.01)
    assert "shop: PSI" not in out


def test_json_report_matches_python(run_command):
    run_command("fit before.csv -o frozen --segment shop")
    policy = {
        "page": 2,
        "smoothing": {"method": "floor", "value": 0.01},
        "missing": "drop",
        "false_alarm_rate": None,
    }
    expected = Baseline.load("frozen").compare(pd.read_csv("after.csv"), policy, segment="shop=b")
    options = "--json --segment shop=b --page 2 --smoothing floor=0.01"
    options += " --missing drop --false-alarm-rate null"
    for baseline in ("frozen", "before.csv"):
        assert json.loads(run_command(f"compare {baseline} after.csv {options}")[1]) == expected


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("after.csv --fail-on page", 1),
        ("after.csv --fail-on page --features age", 0),
        ("after.csv --fail-on warn --features age", 1),
        ("before.csv --fail-on warn", 0),
        ("before.csv --fail-on page --min-rows 5000", 1),
        ("after.csv --fail-on page --config c.yaml", 0),
    ],
)
def test_fail_on_sets_exit_status(run_command, arguments, status):
    Path("c.yaml").write_text(
        "monitors: {m: {topic: t, baseline: b, policy: {features: {amount: {mute: true}}}}}"
    )
    assert run_command(f"compare before.csv {arguments}")[0] == status


@pytest.mark.parametrize(
    ("keys", "withheld", "partial"),
    [
        (range(24), None, []),
        (range(20), None, ["missing_periods"]),
        ([*range(24), 3], "duplicate_period", []),
        (range(25), "unexpected_period", []),
    ],
)
@pytest.mark.parametrize("key_format", ["numbers", "times", "instants"])
def test_expected_periods_occur_once(run_command, keys, withheld, partial, key_format):
    hours = pd.date_range(
        "2024-01-01", periods=25, freq="h", tz="Asia/Tokyo" if key_format == "instants" else None
    )
    listed = range(24) if key_format == "numbers" else (hour.isoformat() for hour in hours[:24])
    Path("keys.txt").write_text("".join(f"{key}\r\n" for key in listed) + "\r\n", "utf-8-sig")
    period = np.array(keys, float) if key_format == "numbers" else hours[list(keys)]
    pd.read_csv("before.csv")[: len(keys)].assign(slot=period).to_parquet("day.parquet")
    _, out, err = run_command(
        "compare before.csv day.parquet --period slot --expect keys.txt --json"
    )
    report = json.loads(out)
    assert (report["features"]["age"]["withheld"], report["partial"]) == (withheld, partial)
    assert ("note: slot:" in err) == bool(withheld or partial)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv", "No such file"),
        ("fit before.csv -o before.csv", "would overwrite"),
        ("fit before.csv -o no/such/b.json", "no/such/b.json"),
        ("fit before.csv --edges 1,2", "needs the feature's name"),
        ("fit before.csv --bins many", "--bins 'many'"),
        ("compare absent.json after.csv", "stream-psi fit FILE"),
        ("compare baseline.json after.csv --bins 4", "is frozen"),
        ("compare baseline.json after.csv --page x", "--page: must"),
        ("compare baseline.json after.csv --warn 1", "must not be above page"),
        ("compare baseline.json after.csv --smoothing heavy", "--smoothing method: must"),
        ("compare baseline.json after.csv --segment shop=a", "no segment"),
        ("compare baseline.json after.csv --period shop", "both or neither"),
        ("compare baseline.json after.csv --period shop --expect absent", "No such file"),
    ],
)
def test_bad_usage_exits_2(run_command, command, message):
    run_command("fit before.csv")
    status, out, err = run_command(command)
    assert (status, out, err.count("\n"), message in err) == (2, "", 1, True), err


def test_data_is_not_terminal_markup(run_command):
    name, level = "[bold]x:smile:\x1b[2J", "[/red]\x1b]0;title\x07\u202e"
    pd.DataFrame({name: [level] * 90 + ["b"] * 10}).to_parquet("a.parquet")
    pd.DataFrame({name: [level] * 10 + ["b"] * 90}).to_parquet("b.parquet")
    text = "".join(
        run_command("fit a.parquet")[1:]
        + run_command("compare a.parquet b.parquet --fail-on page")[1:]
    )
    assert text.replace("\n", "").isprintable()
    assert r"[bold]x:smile:\x1b[2J" in text
    assert r"[/red]\x1b]0;title\x07\u202e" in text


def test_progress_bar_keeps_json_clean(run_command):
    controller_fd, terminal_fd = pty.openpty()
    command = [sys.executable, "-m", "stream_psi", "compare", "before.csv", "after.csv", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal_fd, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal_fd)
        terminal_output = b""
        while b"reading after.csv" not in terminal_output:
            terminal_output += os.read(controller_fd, 4096)
        assert json.load(process.stdout)["rows"] == 2000
    os.close(controller_fd)


def test_blizzard_pages_on_delay_only(run_command, flights):
    january, blizzard = (
        select_days(flights, "2013-01-01", "2013-01-28"),
        select_days(flights, "2013-02-09", "2013-02-09"),
    )
    write_csv(january, "january.csv")
    blizzard.to_parquet("blizzard.parquet")
    features = json.loads(run_command("compare january.csv blizzard.parquet --json")[1])["features"]
    edges = [-np.inf, *features["dep_delay"]["edges"], np.inf]
    delays = (frame["dep_delay"] for frame in (january, blizzard))
    counts = np.array([[*np.histogram(d.dropna(), edges)[0], d.isna().sum()] for d in delays])
    smoothed = counts[:, counts.any(axis=0)] + 0.5
    p, q = smoothed / smoothed.sum(axis=1, keepdims=True)
    assert features["dep_delay"]["psi"] == pytest.approx(((q - p) * np.log(q / p)).sum())
    assert (features["dep_delay"]["status"], features["distance"]["status"]) == ("page", "stable")


@pytest.mark.parametrize("format_option", ["", "--json"])
def test_write_error_is_not_drift(run_command, format_option):
    command = [
        sys.executable,
        "-m",
        "stream_psi",
        *f"compare before.csv before.csv --fail-on page {format_option}".split(),
    ]
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "w") as closed_pipe, Path("/dev/full").open("w") as full:
        assert subprocess.run(command, stdout=closed_pipe).returncode == 141
        refused = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (
        refused.returncode,
        refused.stderr.splitlines()[-1].endswith("No space left on device"),
    ) == (2, True)


def test_fit_supports_pipes(run_command):
    command = [sys.executable, "-m", "stream_psi", "fit", "/dev/stdin", "-o", "/dev/stdout"]
    piped = subprocess.run(
        command, input=Path("before.csv").read_bytes(), capture_output=True, check=True
    )
    run_command("fit before.csv")
    assert piped.stdout == Path("baseline.json").read_bytes()
