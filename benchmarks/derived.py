"""The cost of derived features: decoding JSON messages and computing the parts, per message."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    measure_cpu_s,
    print_table,
    require,
    run_interleaved,
)
from stream_psi import Baseline
from stream_psi.baselines.binner import Binner
from stream_psi.config import MonitorConfig
from stream_psi.formats import Payloads, RecordDecoder

MESSAGE_COUNT = 2000
BATCH_SIZE = 1000
ROUNDS = 7
MAX_VECTOR_RATIO = 1.5

type Case = tuple[str, dict[str, list], dict[str, object], float | None]


def run(directory: Path) -> None:
    rows = []
    for label, columns, options, max_ratio in _generate_cases():
        records = (
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )
        payloads = list(map(msgspec.json.encode, records))
        batches = [
            Payloads(payloads[start : start + BATCH_SIZE])
            for start in range(0, MESSAGE_COUNT, BATCH_SIZE)
        ]
        sides = {
            "decode": partial(_decode_batches, batches),
            "count": _make_counter(Baseline.fit(columns, **options), batches),
        }
        times_s = run_interleaved(
            {name: partial(measure_cpu_s, call) for name, call in sides.items()}, ROUNDS
        )
        ratios = compute_ratios(times_s["count"], times_s["decode"])
        rows.append(
            (
                label,
                *(format_spread(times_s[name], 1e6 / MESSAGE_COUNT) for name in sides),
                format_spread(ratios),
                format_target(ratios, maximum=max_ratio) if max_ratio else "",
            )
        )
    print_table(("Feature", "msgspec alone, µs", "Decode and count, µs", "Ratio", "Target"), rows)


def _generate_cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    vectors = random.normal(size=(MESSAGE_COUNT, 768)) / np.sqrt(np.arange(1, 769))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # tolist() of a float32 array gives 17 digits; embedding APIs send about 9.
    for digits, values in ((17, vectors.astype(np.float32)), (9, vectors.round(9))):
        label = f"`--vector`, 768 numbers of {digits} digits"
        yield label, {"embedding": values.tolist()}, {"vector": ["embedding"]}, MAX_VECTOR_RATIO

    words = ["the", "Parcel", "arrived", "after", "12", "days,", "très", "bien."]
    texts = [" ".join(random.choice(words, 35)) for _ in range(MESSAGE_COUNT)]
    yield "`--text`, 200 characters", {"review": texts}, {"text": ["review"]}, None

    numbers = random.normal(size=(20, 5)) @ random.normal(size=(5, MESSAGE_COUNT))
    numbers = (numbers + random.normal(size=numbers.shape)).round(4)
    columns = {f"x{index}": values.tolist() for index, values in enumerate(numbers)}
    yield "20 numbers", columns, {}, None
    yield "20 numbers, `--multivariate`", columns, {"multivariate": True}, None


def _decode_batches(batches: list[Payloads]) -> None:
    for payloads in batches:
        list(map(msgspec.json.decode, payloads))


def _make_counter(baseline: Baseline, batches: list[Payloads]) -> Callable[[], None]:
    frozen = baseline.frozen
    decoder = RecordDecoder(MonitorConfig(topic="events", baseline="-"), frozen.required_columns)
    binner = Binner(frozen)
    timestamps_ms = np.zeros(BATCH_SIZE, np.int64)

    def count_batches() -> None:
        for payloads in batches:
            for part in decoder.split(payloads):
                rows = decoder.decode(payloads[part], None, timestamps_ms[part]).rows
                binned = binner.bin_rows(rows)
                counts = binner.count_rows(binned)
                require(counts.any() and not binned.invalid_counts.any(), "values were not counted")

    return count_batches
