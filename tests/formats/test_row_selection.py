"""Which messages give rows: `where`, and the rule that a row must have a feature's key."""

import pytest

from stream_psi.formats import RecordDecoder
from tests.formats.helpers import decode, make_monitor
from tests.formats.messages import dumps

X = {"x": "number"}
SCHEMA = {"x": "number", "c": "level"}


@pytest.mark.parametrize("payload", [b'{"type": "heartbeat"}', b"{}", b'{"X": 1}', b'{"y": NaN}'])
def test_no_feature_key_is_skipped(payload):
    result = decode([b'{"x": 1}', payload], SCHEMA)

    assert (result.message_indices, result.featureless, result.skipped_count) == ([0], [1], 1)


@pytest.mark.parametrize("payload", [b'{"x": null}', b'{"x": NaN}', b'{"c": null}', b'{"x": "NA"}'])
def test_null_feature_is_counted_missing(payload):
    result = decode([b"{}", payload], SCHEMA)

    assert (result.rows, result.featureless) == ([{"x": None, "c": None}], [0])


def test_where_skips_are_not_featureless():
    payloads = [b'{"m": "theirs"}', b'{"m": "ours", "renamed": 1}', None, b"[]"]

    result = decode(payloads, X, where={"m": "ours"})

    assert (result.skipped_count, result.featureless) == (4, [1])


def test_heartbeat_in_array_is_dropped():
    result = decode([dumps([{"x": 1}, {"type": "heartbeat"}]), dumps([{}, {}])], X)

    assert (result.columns["x"], result.featureless) == ([1], [1])


def test_renamed_nested_keys_are_featureless():
    payloads = [b'{"f": {"X": 1}}', b'{"f": null}', b'{"f": {"x": 2}}']

    result = decode(payloads, X, fields={"x": "f.x"})

    assert (result.columns["x"], result.featureless) == ([None, 2], [0])


def test_metadata_keys_are_not_features():
    schema = X | {"region": "level", "model": "level", "t": "time"}
    monitor = make_monitor(time={"field": "t"}, where={"model": "a"})
    decoder = RecordDecoder(monitor, schema, segment_column="region")

    result = decode([dumps({"region": "eu", "model": "a", "t": 5})], schema, decoder)

    assert result.featureless == [0]


@pytest.mark.parametrize("key", ["version", "header:version"])
def test_where_null_matches_untagged(key):
    messages = [
        (b'{"x": 1, "version": "v1"}', [("version", b"v1")]),
        (b'{"x": 2, "version": null}', [("version", None)]),
        (b'{"x": 3}', None),
        (b'{"x": 4, "version": "v2"}', [("version", b"v2")]),
        (b'{"x": 5, "version": "null"}', [("version", b"null")]),
        (b'{"x": 6, "version": {}}', [("version", b"{}")]),
    ]

    assert decode(messages, X, where={key: ["v1", None]}).columns["x"] == [1, 2, 3]
    assert decode(messages, X, where={key: None}).columns["x"] == [2, 3]


def test_where_skips_other_message_shapes():
    ours = [("model", b"credit")]
    messages = [
        (dumps({"v": 2, "data": {"x": 1}}), ours),
        (dumps({"v": "3", "data": {"x": 2}}), ours),
        (dumps({"v": 4, "data": {"x": 3}}), ours),
        (dumps({"v": 4}), ours),
        (b"\xff not JSON", [("model", b"fraud")]),
        (dumps({"v": 2, "data": {"x": 4}}), None),
        (dumps({"v": 2}), ours),
    ]

    result = decode(messages, X, rows_at="data", where={"header:model": "credit", "v": [2, 3]})

    assert result.columns["x"] == [1, 2]
    assert (result.skipped_count, result.rejected) == (4, {6: "malformed"})


def test_where_tests_each_row_literally():
    payloads = [dumps([{"r": "NA", "x": 1}, {"x": 2}, {"r": "EU", "x": 3}]), dumps([{"r": "EU"}])]

    result = decode(payloads, X, where={"r": "NA"})

    assert (result.columns["x"], result.skipped_count) == ([1], 1)
