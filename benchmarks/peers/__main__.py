"""Runs one tool's tasks. Each request on stdin, and each response on stdout, is a JSON line."""

import gc
import importlib
import json
import sys
from contextlib import redirect_stdout

from benchmarks.peers.job import Clock, Job

tool = importlib.import_module(f"benchmarks.peers.{sys.argv[1]}")
gc.freeze()  # As the service does.
gc.set_threshold(50_000)
for line in sys.stdin:
    task, fields = json.loads(line)
    with redirect_stdout(sys.stderr):
        rows, scores = getattr(tool, task)(Job(**fields), clock := Clock())
    print(json.dumps([rows, scores, clock.cpu_s, clock.wall_s]), flush=True)
