"""From Kafka to stored counts, against the peers on the same topic."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    print_table,
    run_interleaved,
)
from benchmarks.peers.job import Job
from benchmarks.revision import export_revision, fit_baseline
from benchmarks.service import measure_counting
from benchmarks.tools import ToolProcess
from benchmarks.workload import TopicLoad, Workload, fill_topic
from stream_psi.sources.kafka.consumer_settings import CONSUMER_SETTINGS
from tests.formats.messages import encode_messages
from tests.servers.kafka import Kafka

ROW_COUNT = 1_000_000
ROUND_COUNT = 3


class Peer(NamedTuple):
    label: str
    row_count: int  # The slow tools stop early.
    min_lead: float | None = None


PEERS = {
    "floor": Peer("Fetch and typed decode alone", ROW_COUNT),
    "scouter": Peer("Scouter on Polars", ROW_COUNT, 1.4),
    "plain": Peer("A plain loop", 200_000, 2.5),
    "whylogs": Peer("whylogs", 50_000),
    "evidently": Peer("Evidently", 50_000),
    "quixstreams": Peer("Quix Streams", 30_000),
}


def create_peer_job(workload: Workload, load: TopicLoad) -> Job:
    """Return a job on the topic of `load`. The peers fetch with the service's own settings."""
    consumer = {
        key: value
        for key, value in CONSUMER_SETTINGS.items()
        if key.startswith(("fetch.", "queued.", "message.max.", "max.partition."))
    }
    consumer |= {
        "bootstrap.servers": load.bootstrap,
        "auto.offset.reset": "earliest",
        "enable.metrics.push": False,
    }
    job = workload.make_job(len(workload.rows))
    return replace(job, topic=load.monitor["topic"], consumer=consumer)


def run(directory: Path, revision: str | None = None) -> None:
    workload = Workload(directory)
    topic = encode_messages("json", workload.rows)
    with Kafka() as kafka:
        load = fill_topic(kafka, workload, topic, ROW_COUNT // len(workload.rows))
        print(f"{load.row_count:,} events of {load.size_bytes / load.row_count:.0f} bytes\n")
        if revision:
            compare_revision(revision, directory, workload, load)
            return
        compare_peers(workload, load, PEERS)
        compressed = fill_topic(kafka, workload, topic, 100, partitions=32, compression="zstd")
        backlogs = {"The same topic": load, "In zstd, on 32 partitions": compressed}
        peaks = {label: [measure_counting(item).peak_mb] for label, item in backlogs.items()}
    print_table(
        ("The service on a backlog", "Peak memory, MB", "Target"),
        [
            (label, format_spread(sizes), format_target(sizes, maximum=300))
            for label, sizes in peaks.items()
        ],
    )


def compare_peers(workload: Workload, load: TopicLoad, peers: Mapping[str, Peer]) -> None:
    job = create_peer_job(workload, load)
    with ExitStack() as stack:
        sides = {"ours": partial(measure_counting, load)}
        for name, peer in peers.items():
            process = stack.enter_context(ToolProcess(name))
            sides[name] = partial(process.run, "stream", replace(job, rows=peer.row_count))
        runs = run_interleaved(sides, ROUND_COUNT)
    our_rates = [load.row_count / cost.cpu_s for cost in runs["ours"]]
    lines = [("**stream-psi**", format_spread(our_rates, 1e-3), "", "")]
    for name, peer in peers.items():
        rates = [peer.row_count / times.cpu_s for times in runs[name]]
        leads = compute_ratios(our_rates, rates)
        target = format_target(leads, minimum=peer.min_lead) if peer.min_lead else ""
        lines.append((peer.label, format_spread(rates, 1e-3), format_spread(leads), target))
    print_table(("Tool", "Thousand events per CPU-second", "stream-psi's lead", "Target"), lines)


def compare_revision(revision: str, directory: Path, workload: Workload, load: TopicLoad) -> None:
    """Compare the working tree with `revision`, each with its own default settings."""
    checkout = export_revision(revision, directory / "revision")
    baseline_path = fit_baseline(checkout, workload.make_job(len(workload.rows)))
    revision_load = replace(load, monitor=load.monitor | {"baseline": str(baseline_path)})
    sides = {
        "Working tree": partial(measure_counting, load),
        revision: partial(measure_counting, revision_load, checkout),
    }
    rates = {
        label: [load.row_count / cost.cpu_s for cost in costs]
        for label, costs in run_interleaved(sides, ROUND_COUNT).items()
    }
    ratios = compute_ratios(rates["Working tree"], rates[revision])
    print_table(
        ("Source", "Thousand events per CPU-second", "Ratio", "Target"),
        [
            (revision, format_spread(rates[revision], 1e-3), "", ""),
            (
                "Working tree",
                format_spread(rates["Working tree"], 1e-3),
                format_spread(ratios),
                format_target(ratios, minimum=1),
            ),
        ],
    )
