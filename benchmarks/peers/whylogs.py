"""whylogs' sketches, with only the metrics that drift needs. The score is the mean's shift."""

from whylogs.core import DatasetProfile, DatasetSchema
from whylogs.core.datatypes import Fractional, String
from whylogs.core.metrics import StandardMetric
from whylogs.core.resolvers import DeclarativeResolver, MetricSpec, ResolverSpec

from benchmarks.peers.job import Clock, Job, Outcome

_RESOLVER = DeclarativeResolver(
    [
        ResolverSpec(
            column_type=Fractional, metrics=[MetricSpec(StandardMetric.distribution.value)]
        ),
        ResolverSpec(column_type=String, metrics=[MetricSpec(StandardMetric.frequent_items.value)]),
    ]
)


def _create_profile(job: Job, frames) -> Outcome:
    types = dict.fromkeys(job.numeric, float) | dict.fromkeys(job.categorical, str)
    profile = DatasetProfile(DatasetSchema(types=types, resolvers=_RESOLVER))
    for frame in frames:
        profile.track(pandas=frame)
    sketches = {
        name: profile.view().get_column(name).get_metric("distribution") for name in job.numeric
    }
    return sketches[job.numeric[0]].n, {
        name: abs(sketch.mean.value) for name, sketch in sketches.items()
    }


def stream(job: Job, clock: Clock) -> Outcome:
    return _create_profile(job, (frame.to_pandas() for frame in job.iter_frames(clock)))


def fit(job: Job, clock: Clock) -> Outcome:
    frame = job.read_frame(job.current).to_pandas()
    with clock:
        return _create_profile(job, [frame])
