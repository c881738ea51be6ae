"""Evidently's PSI for each column, and no other metric. It bins the reference on each run."""

from evidently import DataDefinition, Dataset, Report
from evidently.metrics import ValueDrift

from benchmarks.peers.job import Clock, Job, Outcome


def _score_frames(job: Job, frames) -> Outcome:
    definition = DataDefinition(numerical_columns=job.numeric, categorical_columns=job.categorical)
    reference = Dataset.from_pandas(job.read_frame(job.reference).to_pandas(), definition)
    report = Report([ValueDrift(column=name, method="psi") for name in job.features])
    row_count = 0
    for frame in frames:
        row_count += len(frame)
        snapshot = report.run(Dataset.from_pandas(frame.to_pandas(), definition), reference)
    return row_count, {
        name: metric["value"]
        for name, metric in zip(job.features, snapshot.dict()["metrics"], strict=True)
    }


def stream(job: Job, clock: Clock) -> Outcome:
    return _score_frames(job, job.iter_frames(clock, 50_000))  # Each report has a large fixed cost.


def backtest(job: Job, clock: Clock) -> Outcome:
    with clock:
        return _score_frames(job, job.read_days())
