import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from tests.checks.helpers import make_rows, to_columns
from tests.runtime.harness import produce, write_config


@pytest.fixture
def run_command(capfd):
    """Run the command line in this process, and return all that it printed."""

    def run(*arguments, expected_status=0):
        capfd.readouterr()
        status = main(list(map(str, arguments)))
        output = "".join(capfd.readouterr())
        assert status == expected_status, output
        return output

    return run


@pytest.fixture
def baseline(tmp_path):
    fitted = Baseline.fit(to_columns(make_rows(3000, seed=0)))
    fitted.save(tmp_path / "baseline.json")
    return fitted


@pytest.fixture
def write_monitor(kafka, tmp_path):
    def write_topic_and_config(messages, sections=None, **settings):
        topic = kafka.create_topic(partitions=2)
        produce(kafka.bootstrap, topic, messages, partitions=[0, 1])
        monitor = {"topic": topic, "time": {"field": "ts"}, **settings}
        return write_config(tmp_path, kafka.bootstrap, {"m": monitor}, **sections or {})

    return write_topic_and_config


@pytest.fixture
def check(run_command):
    return lambda config, *arguments, expected_status=0: run_command(
        "check", "--config", config, *arguments, expected_status=expected_status
    )
