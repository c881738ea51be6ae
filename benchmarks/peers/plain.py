"""A plain loop: `json.loads`, `bisect` and counters in a dict. It has no windows and no store."""

import json
import math
from bisect import bisect_right
from pathlib import Path

from benchmarks.peers.job import Clock, Job, Outcome


class Bins:
    def __init__(self, job: Job) -> None:
        self.features = json.loads(Path(job.baseline).read_text())["features"]
        self.edges = [(f["name"], f["edges"]) for f in self.features if f["kind"] == "numeric"]
        self.categorical = job.categorical
        self.keys = {
            f["name"]: [level for (level,) in f.get("levels", ())] or range(len(f["edges"]) + 1)
            for f in self.features
        }

    def create_counts(self) -> dict:
        numbers = {name: [0] * len(self.keys[name]) for name, _ in self.edges}
        return numbers | {name: dict.fromkeys(self.keys[name], 0) for name in self.categorical}

    def add_row(self, counts: dict, row: dict) -> dict:
        for name, edges in self.edges:
            counts[name][bisect_right(edges, row[name])] += 1
        for name in self.categorical:
            counts[name][row[name]] += 1
        return counts

    def score_counts(self, counts: dict) -> Outcome:
        scores = {}
        for feature in self.features:
            name = feature["name"]
            reference = feature["counts"]
            current = [counts[name][key] for key in self.keys[name]]
            shares = [
                (p / sum(reference), q / sum(current))
                for p, q in zip(reference, current, strict=False)
            ]
            scores[name] = sum((q - p) * math.log(q / p) for p, q in shares if p and q)
        return sum(current), scores


def stream(job: Job, clock: Clock) -> Outcome:
    counts = (bins := Bins(job)).create_counts()
    for values in job.iter_batches(clock):
        for value in values:
            bins.add_row(counts, json.loads(value))
    return bins.score_counts(counts)
