"""Small calls, each against a reference call: `psi`, `observe` and `--help`."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    measure_cpu_s,
    print_table,
    require,
    run_interleaved,
)
from benchmarks.workload import Workload
from stream_psi import Monitor, psi

ROUNDS = 9


def run(directory: Path) -> None:
    rows = [_measure_psi(), _measure_observe(directory), _measure_help()]
    print_table(("Call", "µs", "Reference", "µs", "Ratio", "Target"), rows)


def _compare_calls(sides: dict[str, Callable[[], float]], max_ratio: float) -> tuple[str, ...]:
    """Return a table row for two measurements: our call, then the reference."""
    (name, times_s), (reference, reference_times_s) = run_interleaved(sides, ROUNDS).items()
    ratios = compute_ratios(times_s, reference_times_s)
    return (
        name,
        format_spread(times_s, 1e6),
        reference,
        format_spread(reference_times_s, 1e6),
        format_spread(ratios),
        format_target(ratios, maximum=max_ratio),
    )


def _measure_psi() -> tuple[str, ...]:
    random = np.random.default_rng(0)
    expected = random.normal(size=100)
    actual = random.uniform(-1, 1, 100)

    def compute_with_numpy() -> float:
        expected_counts, edges = np.histogram(expected, 10)
        p = expected_counts / 100 + 1e-10
        q = np.histogram(actual, edges)[0] / 100 + 1e-10
        return float(((q - p) * np.log(q / p)).sum())

    require(np.isclose(psi(expected, actual), compute_with_numpy()), "psi() differs from numpy")
    sides = {
        "`psi` of 100 values": partial(measure_cpu_s, partial(psi, expected, actual), 1000),
        "Two `np.histogram` calls and the formula": partial(
            measure_cpu_s, compute_with_numpy, 1000
        ),
    }
    return _compare_calls(sides, max_ratio=1)


def _measure_observe(directory: Path) -> tuple[str, ...]:
    """The time includes the binning and the commit, in whichever thread they happen."""
    workload = Workload(directory)
    registry = CollectorRegistry()
    rows = [{name: row[name] for name in workload.baseline.features} for row in workload.rows]

    def measure_per_row(call: Callable[[dict], object], finish: Callable[[], object]) -> float:
        return measure_cpu_s(lambda: ([call(row) for row in rows], finish())) / len(rows)

    store = f"sqlite:///{directory}/observe.db"
    with Monitor(workload.baseline, store=store, registry=registry) as monitor:
        sides = {
            "`observe` of a row of 20 features": partial(
                measure_per_row, monitor.observe, monitor.flush
            ),
            "`json.dumps` of it": partial(measure_per_row, json.dumps, lambda: None),
        }
        table_row = _compare_calls(sides, max_ratio=5)
        row_count = registry.get_sample_value("stream_psi_rows_total", {"monitor": monitor.name})
    require(row_count == ROUNDS * len(rows), f"observe stored {row_count} rows")
    return table_row


def _measure_help() -> tuple[str, ...]:
    def measure_wall_s(*arguments: str) -> float:
        start_s = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start_s

    sides = {
        "`stream-psi --help`": partial(measure_wall_s, "-m", "stream_psi", "--help"),
        '`python -c "import numpy"`': partial(measure_wall_s, "-c", "import numpy"),
    }
    return _compare_calls(sides, max_ratio=3)
