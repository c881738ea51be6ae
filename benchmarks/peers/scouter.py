"""Scouter's PSI on Polars frames. It keeps no counts, so each frame is scored alone."""

from operator import attrgetter
from pathlib import Path

import polars as pl
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from scouter import Drifter, PsiDriftConfig

from benchmarks.peers.job import Clock, Job, Outcome

_DRIFTER = Drifter()


def _create_profile(job: Job, frame):
    return _DRIFTER.create_drift_profile(
        frame, PsiDriftConfig(categorical_features=job.categorical)
    )


def _score_frames(frames, profile) -> Outcome:
    row_count = 0
    for frame in frames:
        row_count += len(frame)
        scores = _DRIFTER.compute_drift(frame, profile).features
    return row_count, scores


def stream(job: Job, clock: Clock) -> Outcome:
    return _score_frames(
        job.iter_frames(clock), _create_profile(job, job.read_frame(job.reference))
    )


def stream_avro(job: Job, clock: Clock) -> Outcome:
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": job.registry_url}))
    context = SerializationContext(job.topic, MessageField.VALUE)
    schema = job.build_schema()
    frames = (
        pl.DataFrame([deserialize(value, context) for value in values], schema)
        for values in job.iter_batches(clock, 10_000)
    )
    return _score_frames(frames, _create_profile(job, job.read_frame(job.reference)))


def stream_protobuf(job: Job, clock: Clock) -> Outcome:
    pool = descriptor_pool.DescriptorPool()
    descriptor_set = Path(job.baseline).with_name("event.binpb").read_bytes()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file[0])
    event_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
    deserialize = ProtobufDeserializer(event_class)
    context = SerializationContext(job.topic, MessageField.VALUE)
    get_features = attrgetter(*job.features)
    schema = job.build_schema()
    frames = (
        pl.DataFrame(
            [get_features(deserialize(value, context)) for value in values], schema, orient="row"
        )
        for values in job.iter_batches(clock, 10_000)
    )
    return _score_frames(frames, _create_profile(job, job.read_frame(job.reference)))


def compare(job: Job, clock: Clock) -> Outcome:
    profile = _create_profile(job, job.read_frame(job.reference))
    frame = job.read_frame(job.current)
    with clock:
        return _score_frames([frame], profile)


def fit(job: Job, clock: Clock) -> Outcome:
    frame = job.read_frame(job.current)
    with clock:
        profile = _create_profile(job, frame)
    return len(frame), _score_frames([job.read_frame(job.reference)], profile)[1]


def backtest(job: Job, clock: Clock) -> Outcome:
    profile = _create_profile(job, job.read_frame(job.reference))
    with clock:
        return _score_frames(job.read_days(), profile)
