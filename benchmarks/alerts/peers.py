"""Runs a peer on chunks of an hour or a day. Each flagged chunk is taken as a firing alert."""

import json
import subprocess
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from benchmarks import tools
from benchmarks.alerts.faults import Trial
from benchmarks.alerts.measures import MISSED, Measurement, compute_pages_per_month
from benchmarks.alerts.streams import TIME_FIELD, Stream
from benchmarks.alerts_peers import MIN_CHUNK_ROWS
from benchmarks.figures import require
from stream_psi.data import timezones
from stream_psi.data.timezones import DAY_MS

PEERS = {"evidently": "Evidently", "nannyml": "NannyML", "scouter": "Scouter"}
_MAX_CONTROL_CHUNKS = 28 * 24  # The peers are too slow for every hour of a stream.


class Chunk(NamedTuple):
    start: int  # Row positions in the stream.
    stop: int
    end_ms: int


class _PeerClient:
    """One stream and one chunk length, in a peer's process. Chunks are in wall-clock time."""

    def __init__(self, process: subprocess.Popen, stream: Stream, chunk_ms: int) -> None:
        self._process = process
        self._stream = stream
        self._chunk_ms = chunk_ms
        self._timezone = ZoneInfo(stream.timezone)
        self._control_flags: dict[tuple[str, int], bool] = {}
        frame = stream.baseline_frame
        times_ms = timezones.to_local_array(frame[TIME_FIELD].to_numpy(), self._timezone).tolist()
        for name in stream.features:
            is_categorical = name in stream.categorical_features
            self._send_request(
                "fit", name, frame[name].to_numpy(), times_ms, is_categorical, chunk_ms
            )

    def list_chunks(self, start_ms: int, end_ms: int) -> list[Chunk]:
        """Return the chunks that end in (start_ms, end_ms] and have at least MIN_CHUNK_ROWS."""
        first, last = (
            timezones.to_local_ms(time_ms, self._timezone) // self._chunk_ms
            for time_ms in (start_ms, end_ms)
        )
        local_ms = np.arange(first, last + 1) * self._chunk_ms
        bounds_ms = timezones.to_utc_array(local_ms, self._timezone)
        positions = self._stream.times_ms.searchsorted(bounds_ms).tolist()
        return [
            Chunk(start, stop, chunk_end_ms)
            for (start, stop), chunk_end_ms in zip(
                pairwise(positions), bounds_ms[1:].tolist(), strict=True
            )
            if stop - start >= MIN_CHUNK_ROWS
        ]

    def is_flagged(self, name: str, values: np.ndarray) -> bool:
        return self._send_request("test", name, values)

    def is_control_flagged(self, name: str, chunk: Chunk) -> bool:
        """Return whether the column `name` is flagged in a chunk of the unchanged stream."""
        if (key := (name, chunk.end_ms)) not in self._control_flags:
            values = self._stream.frame[name].to_numpy()[chunk.start : chunk.stop]
            self._control_flags[key] = self.is_flagged(name, values)
        return self._control_flags[key]

    def _send_request(self, method: str, name: str, values: np.ndarray, *arguments: object) -> bool:
        request = [method, name, np.where(pd.isna(values), None, values).tolist(), *arguments]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        require(response := self._process.stdout.readline(), "the peer's process failed")
        return json.loads(response)


def measure_peer(
    process: subprocess.Popen, stream: Stream, chunk_ms: int, trials: Sequence[Trial]
) -> Measurement:
    """Measure one peer on the reported part of `stream`, with chunks of `chunk_ms`."""
    client = _PeerClient(process, stream, chunk_ms)
    start_ms = stream.tuning_end_ms
    end_ms = min(start_ms + _MAX_CONTROL_CHUNKS * chunk_ms, stream.end_ms)
    names = list(stream.features)
    closes = {}
    for chunk in client.list_chunks(start_ms, end_ms):
        flagged = next((name for name in names if client.is_control_flagged(name, chunk)), None)
        closes[chunk.end_ms] = flagged is not None
        names.sort(key=lambda name: name != flagged)  # It is the likeliest to be flagged next.
    return Measurement(
        compute_pages_per_month([closes], stream.timezone, end_ms - start_ms),
        {trial: _find_delay_ms(client, stream, trial) for trial in trials},
    )


def start_peer(name: str) -> subprocess.Popen:
    """Start a peer with its telemetry off. It exits when its standard input is closed."""
    return tools.start_process(name, "benchmarks.alerts_peers")


def _find_delay_ms(client: _PeerClient, stream: Stream, trial: Trial) -> float:
    """Return when a chunk is first flagged that is not flagged in the unchanged stream."""
    chunks = client.list_chunks(trial.onset_ms, trial.onset_ms + DAY_MS)
    if not chunks:
        return MISSED
    start_ms = min(int(stream.times_ms[chunks[0].start]), trial.onset_ms)
    offset = int(stream.times_ms.searchsorted(start_ms))
    (name,) = trial.columns
    values = trial.inject(stream, start_ms, chunks[-1].end_ms)[name].to_numpy()
    for chunk in chunks:
        if client.is_control_flagged(name, chunk):
            continue
        if client.is_flagged(name, values[chunk.start - offset : chunk.stop - offset]):
            return chunk.end_ms - trial.onset_ms
    return MISSED
