"""What holds for all formats alike."""

import random
import subprocess
import sys

import pytest

from stream_psi.formats import RecordDecoder, discover_fields
from tests.formats.helpers import decode, make_monitor, unzip_messages
from tests.formats.messages import FORMATS, encode_messages, make_events

ROWS = make_events(60, numeric=3, categorical=2, missing=0.2)
SCHEMA = {"ts": "time", "num_00": "number", "num_02": "number", "cat_0": "level", "cat_1": "level"}
EXPECTED = [{name: row[name] for name in SCHEMA} for row in ROWS]


@pytest.fixture(params=FORMATS)
def topic(request, tmp_path, registry):
    return encode_messages(request.param, ROWS, tmp_path, registry.url, rows_per_message=7)


def test_rows_round_trip(topic):
    result = decode(topic.messages, SCHEMA, **topic.monitor_config)

    assert (result.rows, result.rejected) == (EXPECTED, {})


def test_tombstones_give_no_rows(topic):
    assert decode([], SCHEMA, **topic.monitor_config).rows == []
    assert decode([None, None], SCHEMA, **topic.monitor_config).skipped_count == 2


def test_bad_messages_are_rejected_alone(topic):
    first, *others = topic.messages
    invalid = [(first[0][:-3], first[1]), b"\x07plain text", b"\x98\x06\x01"]

    result = decode([first, *invalid, *others], SCHEMA, **topic.monitor_config)

    assert (result.rows, result.rejected) == (EXPECTED, dict.fromkeys([1, 2, 3], "malformed"))


def test_random_damage_spares_neighbours(topic):
    rng = random.Random(0)
    decoder = RecordDecoder(make_monitor(**topic.monitor_config), SCHEMA)
    valid = topic.messages[0]
    expected = decode([valid], SCHEMA, decoder).rows
    for _ in range(8):
        messages = []
        for _ in range(40):
            value = bytearray(valid[0])
            for _ in range(rng.randint(1, 3)):
                index = rng.randrange(len(value))
                value[index : index + rng.choice([0, 1, 1, 1, 1, 5])] = rng.choice(
                    [rng.randbytes(1), b"\xff", b"\0", b"["]
                )
            messages += [(bytes(value), valid[1]), valid]

        result = decode(messages, SCHEMA, decoder)

        assert decoder.split(unzip_messages(messages)[0])[-1].stop == len(messages)
        assert [
            row for row, index in zip(result.rows, result.message_indices, strict=True) if index % 2
        ] == expected * 40


def test_discovery_finds_all_columns(topic):
    names = discover_fields(make_monitor(**topic.monitor_config), *unzip_messages(topic.messages))

    assert [name.removeprefix("features.") for name in names] == list(ROWS[0])


def test_where_selects_same_rows(topic):
    config = topic.monitor_config | {
        "where": topic.monitor_config.get("where", {}) | {"cat_0": ["level_1", "level_2"]}
    }

    result = decode(topic.messages, SCHEMA, **config)

    assert result.rows == [row for row in EXPECTED if row["cat_0"] in ("level_1", "level_2")] != []


@pytest.mark.parametrize(
    ("name", "library"),
    [("avro", "fastavro"), ("protobuf", "google.protobuf")],
)
def test_missing_extra_gives_install_command(name, library):
    script = f"""
import sys
sys.modules["{library}"] = None
from stream_psi.config import MonitorConfig
from stream_psi.formats import RecordDecoder
config = dict(format="{name}", registry=dict(url="http://127.0.0.1"))
RecordDecoder(MonitorConfig(topic="t", baseline="b", **config), dict(x="number"))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert f"pip install '.[{name}]'" in process.stderr.splitlines()[-1]
