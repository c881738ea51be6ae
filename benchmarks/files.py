"""Whole commands on large files, including start-up. It needs 1.5 GB of temporary space."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import format_spread, format_target, print_table, require

ROW_COUNTS = {"parquet": 10_000_000, "csv": 500_000, "jsonl": 200_000}
ROW_GROUP_SIZE = 1_000_000
FEATURE_COUNT = 20
MAX_MEMORY_MB = 500
FLIGHT_COUNT = 336_776
FLIGHT_FEATURES = "dep_delay,arr_delay,air_time,distance,carrier,dest"
WINDOWS = {"daily": {"every": "1d"}, "last_24h": {"span": "24h", "every": "1h"}}


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_memory_mb: float


def run(directory: Path) -> None:
    # A child process inherits its parent's peak memory, so the files are written elsewhere.
    with ProcessPoolExecutor(1) as executor:
        executor.submit(_write_files, directory).result()
    baseline_path = directory / "baseline.json"
    rows = []
    for suffix, row_count in ROW_COUNTS.items():
        path = directory / f"table.{suffix}"
        _, fit_usage = _run_command("fit", path, "-o", baseline_path)
        output, compare_usage = _run_command("compare", baseline_path, path, "--json")
        report = json.loads(output)
        require(
            (report["rows"], len(report["features"])) == (row_count, FEATURE_COUNT),
            "compare did not count every row and feature",
        )
        for command, usage in (("fit", fit_usage), ("compare", compare_usage)):
            label = f"`{command}`, {row_count:,} rows of {FEATURE_COUNT} features, .{suffix}"
            target = format_target([usage.peak_memory_mb], maximum=MAX_MEMORY_MB)
            rows.append((label, *_format_usage(usage), target))
    label = f"`backtest`, {FLIGHT_COUNT:,} flights in CSV, daily and rolling, by `origin`"
    rows.append((label, *_format_usage(_measure_backtest(directory)), ""))
    print_table(("Command", "Seconds", "CPU-seconds", "Peak memory, MB", "Target, MB"), rows)


def _measure_backtest(directory: Path) -> Usage:
    path = directory / "flights.csv"
    baseline_path = directory / "flights.json"
    config_path = directory / "config.yaml"
    _run_command(
        "fit", path, "-o", baseline_path, "--features", FLIGHT_FEATURES, "--segment", "origin"
    )
    monitor = {
        "topic": "flights",
        "baseline": str(baseline_path),
        "time": {"field": "scheduled", "timezone": "America/New_York"},
        "windows": WINDOWS,
    }
    config_path.write_text(json.dumps({"monitors": {"flights": monitor}}))
    command = ("backtest", path, "--config", config_path)
    _, usage = _run_command(*command)
    output, _ = _run_command(*command, "--json", "--window", "daily", "--segment", "all")
    row_count = sum(json.loads(line)["rows"] for line in output.splitlines())
    require(row_count == FLIGHT_COUNT, f"backtest counted {row_count} flights")
    return usage


def _write_files(directory: Path) -> None:
    import numpy as np
    import polars as pl
    import pyarrow as pa
    import pyarrow.parquet as pq

    from tests.servers import flights

    random = np.random.default_rng(0)
    levels = pa.array([f"level {index}" for index in range(8)])

    def generate_table(row_count: int) -> pa.Table:
        numbers = {f"n{index}": random.normal(size=row_count) for index in range(16)}
        categories = {
            f"c{index}": levels.take(random.integers(0, 8, row_count)) for index in range(4)
        }
        return pa.table(numbers | categories)

    with pq.ParquetWriter(directory / "table.parquet", generate_table(0).schema) as writer:
        for _ in range(ROW_COUNTS["parquet"] // ROW_GROUP_SIZE):
            writer.write_table(generate_table(ROW_GROUP_SIZE), ROW_GROUP_SIZE)
    pl.DataFrame(generate_table(ROW_COUNTS["csv"])).write_csv(directory / "table.csv")
    pl.DataFrame(generate_table(ROW_COUNTS["jsonl"])).write_ndjson(directory / "table.jsonl")
    flights.write_csv(flights.load(), directory / "flights.csv")


def _run_command(*arguments: str | Path) -> tuple[bytes, Usage]:
    """Run stream-psi with `arguments`, and return its standard output and its resource usage."""
    start_s = time.perf_counter()
    command = [sys.executable, "-m", "stream_psi", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    require(status == 0, f"{arguments[0]} failed")
    wall_s = time.perf_counter() - start_s
    return output, Usage(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def _format_usage(usage: Usage) -> list[str]:
    return [format_spread([value]) for value in usage]
