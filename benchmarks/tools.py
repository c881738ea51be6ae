"""Installs each peer in its own environment, and runs its tasks in its own process."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.figures import require
from benchmarks.peers.job import DRIFTED, Job
from tests.servers.process import ROOT, run_command


class Environment(NamedTuple):
    python_version: str  # The latest for which all of the peer's dependencies have wheels.
    requirements: tuple[str, ...]


class Times(NamedTuple):
    cpu_s: float
    wall_s: float


_CONSUMER = ("polars==2.2.0", "confluent-kafka==2.16.2")
_DESERIALIZERS = "confluent-kafka[avro,protobuf,schemaregistry]"
ENVIRONMENTS = {
    "scouter": Environment(
        "3.15", ("scouter-ml==0.25.0", "numpy==2.6.0", _DESERIALIZERS, *_CONSUMER)
    ),
    "evidently": Environment(
        "3.14", ("evidently==0.7.23", "pandas==2.3.3", "pyarrow==27.0.0", *_CONSUMER)
    ),
    "quixstreams": Environment("3.14", ("quixstreams==3.28.1",)),
    "whylogs": Environment(
        "3.11", ("whylogs==1.6.4", "numpy==1.26.4", "pandas==2.2.3", "pyarrow==17.0.0", *_CONSUMER)
    ),
    "nannyml": Environment(
        "3.11", ("nannyml==0.13.1", "statsmodels==0.15.0", "pyarrow==27.0.0", *_CONSUMER)
    ),
}
_TELEMETRY_OPT_OUTS = (
    "DO_NOT_TRACK",
    "ITERATIVE_DO_NOT_TRACK",
    "EVIDENTLY_DISABLE_TELEMETRY",
    "WHYLOGS_NO_ANALYTICS",
    "NML_DISABLE_USAGE_LOGGING",
    "NML_DISABLE_USER_ANALYTICS",
)


def install_peer(name: str) -> Path:
    """Return the interpreter for the tool `name`, and create its environment on first use."""
    if name not in ENVIRONMENTS:
        return Path(sys.executable)
    version, requirements = ENVIRONMENTS[name]
    directory = ROOT / "benchmarks/.peers" / name
    python = directory / "bin/python"
    stamp_path = directory / "requirements.txt"
    stamp = "\n".join([f"# Python {version}", *requirements])
    if not stamp_path.exists() or stamp_path.read_text() != stamp:
        print(f"installing {' '.join(requirements)}", flush=True)
        base_python = shutil.which(f"python{version}")
        require(base_python, f"{name} needs python{version} on PATH")
        # PYENV_VERSION makes a pyenv shim work whatever .python-version says.
        environment = os.environ | {"PYENV_VERSION": version}
        run_command(
            base_python, "-m", "venv", "--clear", "--without-pip", directory, env=environment
        )
        options = ("--no-compile", "--only-binary=numpy,pandas,pyarrow,scipy")
        run_command(
            sys.executable, "-m", "pip", "--python", python, "install", *options, *requirements
        )
        stamp_path.write_text(stamp)
    return python


def start_process(name: str, module: str) -> subprocess.Popen[str]:
    """Run `python -m module name` in the tool's environment, with pipes and telemetry off."""
    return subprocess.Popen(
        [install_peer(name), "-W", "ignore", "-m", module, name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
        env=os.environ | dict.fromkeys(_TELEMETRY_OPT_OUTS, "1"),
        text=True,
    )


class ToolProcess:
    """A process that runs the tasks of the module `benchmarks.peers.<name>`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._process = start_process(name, "benchmarks.peers")

    def run(self, task: str, job: Job) -> Times:
        """Run `task`, and verify that it saw every row and found the drifted feature."""
        print(json.dumps([task, asdict(job)]), file=self._process.stdin, flush=True)
        response = self._process.stdout.readline()
        require(response, f"{self.name} failed")
        row_count, scores, *times = json.loads(response)
        require(row_count == job.rows, f"{self.name} saw {row_count} rows of {job.rows}")
        top_feature = max(scores, key=scores.get, default=DRIFTED)
        require(top_feature == DRIFTED, f"{self.name} missed the drift: {scores}")
        return Times(*times)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
