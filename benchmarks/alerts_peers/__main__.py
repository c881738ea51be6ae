"""Serves one peer: a request is a JSON line on stdin, and its response a JSON line on stdout."""

import importlib
import itertools
import json
import sys
from contextlib import redirect_stdout

_VERIFY_EVERY = 200

module = importlib.import_module(f"benchmarks.alerts_peers.{sys.argv[1]}")
detectors = {}
test_counter = itertools.count()


def handle_request(method, name, values, *arguments):
    if method == "fit":
        detectors[name] = module.Detector(values, *arguments)
        return None
    if all(value is None for value in values):
        return True  # The tools have nothing to score, which a scheduler would report.
    detector = detectors[name]
    is_flagged = bool(detector.is_flagged(values))
    is_verified = next(test_counter) % _VERIFY_EVERY == 0 and hasattr(detector, "is_reported")
    if is_verified and is_flagged != detector.is_reported(values):
        raise AssertionError(f"{name}: is_flagged gave {is_flagged}, unlike the tool's report")
    return is_flagged


for line in sys.stdin:
    with redirect_stdout(sys.stderr):
        response = handle_request(*json.loads(line))
    print(json.dumps(response), flush=True)
