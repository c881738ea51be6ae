from contextlib import closing

import pytest

from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from tests.faults.deployment import Deployment
from tests.faults.traffic import Traffic, save_baseline
from tests.runtime.harness import write_config


@pytest.fixture
def traffic(kafka):
    return Traffic(kafka)


@pytest.fixture
def deployment(traffic, tmp_path):
    """On SQLite."""
    with closing(Deployment(tmp_path, traffic)) as deployment:
        yield deployment


@pytest.fixture
def spec(tmp_path):
    save_baseline(tmp_path / "baseline.json")
    config = write_config(tmp_path, "unused:9092", {"model": {"topic": "inferences"}})
    return load_monitor_spec(load_config(config), "model")
