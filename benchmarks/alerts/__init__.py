"""Pages with no fault, and the time to page on injected faults, on real streams.

A stream's first 28 days are the baseline, and the figures are from the last two thirds of the rest.
docs/sudden.md says which data the detector was tuned on.

A page counts only if the faulty column would not have been paging without the fault. stream-psi's
delay runs until the service would publish the page, and a peer's only to the end of its chunk.
Peers get the same trials of the core faults. Their hourly chunks' pages are counted over 28 days.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import Popen

from benchmarks.alerts import streams
from benchmarks.alerts.faults import FAULTS, draw_trials
from benchmarks.alerts.measures import Measurement, format_delays
from benchmarks.alerts.ours import compute_day_psi, measure_stream_psi
from benchmarks.alerts.peers import PEERS, measure_peer, start_peer
from benchmarks.figures import print_table
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.drift.policy import Policy

_LOADERS = (
    streams.load_new_york_flights,
    streams.load_us_flights,
    streams.load_grocery_sales,
    streams.load_road_users,
)
_REPEAT_COUNT = 28
_DELAY_HEADINGS = ("Within 1 h", "Within 24 h", "Median delay")


def run(directory: Path, peer_names: Sequence[str] = tuple(PEERS)) -> None:
    with ExitStack() as stack:
        peers = {PEERS[name]: stack.enter_context(start_peer(name)) for name in peer_names}
        for load_stream in _LOADERS:
            measure_stream(load_stream(), peers)


def measure_stream(stream: streams.Stream, peers: Mapping[str, Popen]) -> None:
    """Print the tables of the reported part of `stream`. `peers` holds processes by tool name."""
    part_ms = (stream.tuning_end_ms, stream.end_ms)
    trials = draw_trials(stream, *part_ms, _REPEAT_COUNT)
    measurements = measure_stream_psi(stream, *part_ms, trials)
    core_trials = [trial for trial in trials if trial.fault.is_core]
    for name, process in peers.items():
        for label, chunk_ms in (("hourly", HOUR_MS), ("daily", DAY_MS)):
            measurements[f"{name}, {label}"] = measure_peer(process, stream, chunk_ms, core_trials)

    rows_per_day = len(stream.select_rows(*part_ms)) * DAY_MS / (part_ms[1] - part_ms[0])
    print(f"### {stream.name}, {rows_per_day:,.0f} rows a day\n")
    _print_detectors(measurements)
    _print_faults(stream, measurements["stream-psi, sudden and daily"])


def _print_faults(stream: streams.Stream, measurement: Measurement) -> None:
    """Print each fault's delays, and its misses on which the paging contract allows no page."""
    missed = [trial for trial, delay_ms in measurement.delays_ms.items() if delay_ms > DAY_MS]
    small = [trial for trial in missed if compute_day_psi(stream, trial) <= Policy().page]
    rows = [
        (
            fault.name,
            *format_delays(measurement.select_delays(fault_name=fault.name)),
            *(str(sum(trial.fault == fault for trial in trials)) for trials in (missed, small)),
        )
        for fault in FAULTS
    ]
    miss_headings = ("Missed", "Of these, with the day's PSI under 0.25")
    print_table(("Fault, by either window of stream-psi", *_DELAY_HEADINGS, *miss_headings), rows)


def _print_detectors(measurements: dict[str, Measurement]) -> None:
    other_headings = (f"Other faults: {heading.lower()}" for heading in _DELAY_HEADINGS[:2])
    rows = [
        (
            name,
            f"{measurement.pages_per_month:.1f}",
            *format_delays(measurement.select_delays()),
            *format_delays(measurement.select_delays(is_core=False))[:2],
        )
        for name, measurement in measurements.items()
    ]
    print_table(("Detector", "Pages a month", *_DELAY_HEADINGS, *other_headings), rows)
