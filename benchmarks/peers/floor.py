"""Only the fetch and a typed decode, which no Python consumer of these events can avoid."""

import msgspec

from benchmarks.peers.job import Clock, Job, Outcome


def stream(job: Job, clock: Clock) -> Outcome:
    fields = [(name, float) for name in job.numeric] + [(name, str) for name in job.categorical]
    decode = msgspec.json.Decoder(msgspec.defstruct("Event", fields, gc=False)).decode
    return sum(len(list(map(decode, values))) for values in job.iter_batches(clock)), {}
