"""Many monitors on one topic get the results of separate decoders, from one parse."""

import random

import numpy as np
import pytest

from stream_psi.formats import (
    DecoderInput,
    DecoderUnavailableError,
    RecordDecoder,
    SharedDecoder,
)
from stream_psi.formats.json import decoder as json_decoder
from tests.formats.helpers import ParsedRecords, decode, make_monitor, unzip_messages
from tests.formats.messages import FORMATS, dumps, encode_messages, make_events
from tests.formats.oracle import damage

X = {"x": "number"}


@pytest.fixture
def parsed_payloads(monkeypatch):
    """The payloads of each call of the JSON parser."""
    calls = []
    parse_payloads = json_decoder.parse_payloads

    def record_call(payloads, *arguments):
        calls.append(list(payloads))
        return parse_payloads(payloads, *arguments)

    monkeypatch.setattr(json_decoder, "parse_payloads", record_call)
    return calls


@pytest.mark.parametrize("format_name", FORMATS)
def test_results_match_separate_decoders(format_name, tmp_path, registry):
    rng = random.Random(0)
    rows = make_events(60, numeric=40, categorical=2, missing=0.2)
    topic = encode_messages(format_name, rows, tmp_path, registry.url, rows_per_message=4)
    messages = [*topic.messages, (None, None), (b"\x07", None)]
    messages += [(damage(rng, topic.messages[0][0][:-2]), topic.messages[0][1])]
    config = dict(topic.monitor_config)
    if format_name == "protobuf-file":
        config["schema_file"] = tmp_path / "event.binpb"
    inputs = {}
    for index in range(10):
        features = [f"num_{number:02}" for number in rng.sample(range(40), rng.choice([1, 6]))]
        schema = dict.fromkeys(features, rng.choice(["number", "level"])) | {"cat_1": "level"}
        levels = rng.sample([None, "level_0", "level_1", "level_2"], 2)
        where = config.get("where", {}) | ({"cat_0": levels} if index % 5 else {})
        inputs[index] = DecoderInput(make_monitor(**config | {"where": where}), schema)

    results = SharedDecoder(inputs).decode(*unzip_messages(messages))

    for key, (monitor, schema, _) in inputs.items():
        expected = decode(messages, schema, RecordDecoder(monitor, schema))
        assert expected.rows
        assert vars(ParsedRecords(results[key], schema, len(messages))) == vars(expected)


def test_same_features_share_one_parse(parsed_payloads):
    inputs = {model: DecoderInput(make_monitor(where={"model": model}), X) for model in range(40)}
    payloads = [dumps({"model": index % 40, "x": index}) for index in range(80)]

    results = SharedDecoder(inputs).decode(payloads)

    assert parsed_payloads == [payloads]
    assert results[7].rows.columns["x"].tolist() == [7, 47]
    assert results[7].skipped_count == 78


def test_distinct_features_are_routed(parsed_payloads):
    schemas = [{f"x{model}_{index}": "number" for index in range(20)} for model in range(5)]
    inputs = {
        model: DecoderInput(make_monitor(where={"model": model}), schema)
        for model, schema in enumerate(schemas)
    }
    payloads = [dumps({"model": model} | dict.fromkeys(schemas[model], 1)) for model in range(5)]

    results = SharedDecoder(inputs).decode(payloads)

    assert parsed_payloads == [payloads, *([payload] for payload in payloads)]
    assert [results[model].message_indices.tolist() for model in range(5)] == [
        [i] for i in range(5)
    ]


def test_one_monitors_fault_is_isolated(registry):
    inputs = {
        "json": DecoderInput(make_monitor(), X),
        "bad_path": DecoderInput(make_monitor(fields={"x": "a..b"}), X),
        "no_schema": DecoderInput(make_monitor(format="avro", schema_file="absent.avsc"), X),
        "paused": DecoderInput(make_monitor(format="avro", registry={"url": registry.url}), X),
    }
    registry.outage = (503, b"")
    decoder = SharedDecoder(inputs)
    payloads = [b'{"x": 1}', b"\0\0\0\0\1\2"]

    results = decoder.decode(payloads)

    assert set(decoder.errors) == {"bad_path", "no_schema"}
    assert results["json"].rows.row_count == 1
    assert isinstance(results["paused"], DecoderUnavailableError)
    assert list(decoder.decode(payloads, keys={"json"})) == ["json"]


def test_times_follow_each_monitors_config():
    inputs = {
        "kafka": DecoderInput(make_monitor(), X),
        "utc": DecoderInput(make_monitor(time={"field": "t"}), X),
        "tokyo": DecoderInput(make_monitor(time={"field": "t", "timezone": "Asia/Tokyo"}), X),
    }
    payloads = [b"{}", b'{"x": 1, "t": "1970-01-02 00:00"}']

    results = SharedDecoder(inputs).decode(payloads, None, np.array([4, 5]))

    assert {key: records.times_ms.tolist() for key, records in results.items()} == {
        "kafka": [5],
        "utc": [24 * 3_600_000],
        "tokyo": [15 * 3_600_000],
    }


def test_filter_messages_recounts_outcomes():
    payloads = [b'[{"x": 1}, {"x": 2}]', b"{", b"{}", None] * 2
    records = RecordDecoder(make_monitor(), X).decode(payloads, None, np.arange(8))

    result = records.filter_messages(np.arange(8) >= 2).filter_messages(np.arange(8) != 7)

    assert result.message_indices.tolist() == result.times_ms.tolist() == [4, 4]
    assert [rejection.message_index for rejection in result.rejections] == [5]
    assert (result.skipped_count, result.featureless_count) == (3, 2)
