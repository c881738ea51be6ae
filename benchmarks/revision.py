"""Prepares an earlier commit of the package, to be measured beside the working tree."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.peers.job import Job
from tests.servers.process import ROOT, run_command


def export_revision(revision: str, directory: Path) -> Path:
    """Extract the package as of `revision` into `directory`, and return that directory."""
    archive = subprocess.run(
        ["git", "archive", revision, "stream_psi"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory)
    return directory


def fit_baseline(checkout: Path, job: Job) -> Path:
    """Fit the job's reference with the package in `checkout`, which may not read a newer file."""
    path = checkout / "baseline.json"
    arguments = ("fit", job.reference, "--features", ",".join(job.features), "-o", path)
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    run_command(sys.executable, "-m", "stream_psi", *arguments, cwd=checkout, env=environment)
    return path
