"""The benchmarks still run against the product. Their count checks are tested, never a time."""

import importlib
from dataclasses import replace

import pytest

from benchmarks import list_benchmarks
from benchmarks.service import BenchmarkService
from benchmarks.simulation import Simulation
from benchmarks.throughput import create_peer_job
from benchmarks.tools import ToolProcess
from benchmarks.workload import DAY_MS, Workload, fill_topic
from tests.formats.messages import encode_messages


@pytest.fixture
def workload(tmp_path):
    return Workload(tmp_path, row_count=1000)


def test_every_benchmark_imports():
    names = list_benchmarks()

    assert {"throughput", "formats", "cliffs"} <= set(names)
    assert "workload" not in names
    for name in names:
        assert callable(importlib.import_module(f"benchmarks.{name}").run)


def test_service_and_peer_count_the_load(workload, kafka):
    load = fill_topic(kafka, workload, encode_messages("json", workload.rows), repeats=2)

    with BenchmarkService(load) as service:
        service.wait_until(lambda: service.is_done(service.load_state()))
        assert service.load_state().row_count == 2000
        service.check_counts()
        load.expected_counts[0] += 1
        with pytest.raises(AssertionError, match="counts"):
            service.check_counts()
    with ToolProcess("plain") as peer:
        peer.run("stream", replace(create_peer_job(workload, load), rows=2000))


def test_simulation_counts_the_rows(workload, tmp_path):
    simulation = Simulation(f"sqlite:///{tmp_path}/store.db", workload)

    simulation.run_step(DAY_MS)

    assert simulation.store.read_state(simulation.spec).row_count == 1000
