"""NannyML's univariate drift. It has no PSI, so this is Jensen-Shannon, also on frozen bins."""

import pandas as pd
from nannyml import UnivariateDriftCalculator

from benchmarks.peers.job import Clock, Job, Outcome


def _create_calculator(job: Job, **chunks: object) -> UnivariateDriftCalculator:
    return UnivariateDriftCalculator(job.features, treat_as_categorical=job.categorical, **chunks)


def _get_scores(job: Job, result) -> dict[str, float]:
    table = result.filter(period="analysis").to_df()
    return {name: float(table[name, "jensen_shannon", "value"].iloc[-1]) for name in job.features}


def fit(job: Job, clock: Clock) -> Outcome:
    frame = job.read_frame(job.current).to_pandas()
    with clock:
        fitted = _create_calculator(job, chunk_number=1).fit(frame)
    return len(frame), _get_scores(job, fitted.calculate(job.read_frame(job.reference).to_pandas()))


def backtest(job: Job, clock: Clock) -> Outcome:
    fitted = _create_calculator(job, timestamp_column_name="ts", chunk_period="D").fit(
        pd.read_parquet(job.reference)
    )
    with clock:
        result = fitted.calculate(frame := pd.read_parquet(job.current))
    return len(frame), _get_scores(job, result)
