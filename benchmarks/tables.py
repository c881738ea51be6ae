"""`compare`, `fit` and `backtest` against each peer that has them.

`backtest` has the default windows and is judged by wall time; the others by their lesser speedup.
"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    print_table,
    run_interleaved,
)
from benchmarks.tools import Times, ToolProcess
from benchmarks.workload import Workload

DAY_COUNT = 10
PEER_LABELS = {
    "scouter": "Scouter",
    "whylogs": "whylogs",
    "nannyml": "NannyML",
    "evidently": "Evidently",
}


class Task(NamedTuple):
    name: str
    row_count: int
    round_count: int
    peers: tuple[str, ...]
    min_speedup: float


TASKS = (
    Task("compare", 1_000_000, 7, ("scouter",), 3),
    Task("fit", 300_000, 3, ("scouter", "whylogs", "nannyml"), 1),
    Task("backtest", 300_000, 5, ("scouter", "nannyml", "evidently"), 2),
    # The sudden window has a fixed cost for each day, which more rows amortize.
    Task("backtest", 1_000_000, 5, ("scouter",), 2),
)


def run(directory: Path) -> None:
    workload = Workload(directory)
    warmup_job = workload.make_job(len(workload.rows), DAY_COUNT)
    rows = []
    with ExitStack() as stack:
        names = dict.fromkeys(["ours", *PEER_LABELS])
        tools = {name: stack.enter_context(ToolProcess(name)) for name in names}
        for task in TASKS:
            job = workload.make_job(task.row_count, DAY_COUNT)
            sides = {}
            for name in ("ours", *task.peers):
                tools[name].run(task.name, warmup_job)  # The first call includes imports.
                sides[name] = partial(tools[name].run, task.name, job)
            rows += _format_rows(task, run_interleaved(sides, task.round_count))
    headings = ("Task", "Tool", "CPU, ms", "Wall, ms", "Speedup, CPU", "Speedup, wall", "Target")
    print_table(headings, rows)


def _format_rows(task: Task, times: dict[str, list[Times]]) -> list[tuple[str, ...]]:
    cpu_s = {name: [result.cpu_s for result in results] for name, results in times.items()}
    wall_s = {name: [result.wall_s for result in results] for name, results in times.items()}
    title = f"`{task.name}`, {task.row_count:,} rows"

    def format_times(name: str) -> list[str]:
        return [format_spread(seconds[name], 1e3) for seconds in (cpu_s, wall_s)]

    rows = [(title, "**stream-psi**", *format_times("ours"), "", "", "")]
    for name in task.peers:
        speedups = [compute_ratios(seconds[name], seconds["ours"]) for seconds in (cpu_s, wall_s)]
        judged = speedups[1] if task.name == "backtest" else min(speedups, key=median)
        target = format_target(judged, minimum=task.min_speedup)
        cells = (*format_times(name), *map(format_spread, speedups), target)
        rows.append(("", PEER_LABELS[name], *cells))
    return rows
