import io
import random
import tracemalloc

import fastavro
import pytest

from stream_psi import limits
from stream_psi.errors import InputError
from stream_psi.formats import RecordDecoder, discover_fields
from tests.formats.helpers import INVALID, decode, make_monitor
from tests.formats.messages import avro_schema, dumps, make_events

X = {"x": "number"}


def test_message_halves_do_not_join():
    result = decode([b'{"x": 1}', b'{"x": 2, "y": [', b"3]}", b'{"x": 4}{"x": 5}', b'{"x": 6}'], X)

    assert result.columns["x"] == [1, 6]
    assert result.rejected == dict.fromkeys([1, 2, 3], "malformed")


@pytest.mark.parametrize(
    "value", [b"", b"null", b"3", b'"x"', b"[1]", b'[{"x": 1}, null]', b"[[]]", b"{Infinity: 1}"]
)
def test_non_object_is_malformed(value):
    assert decode([value], X).rejected == {0: "malformed"}


def test_nan_in_string_is_unchanged():
    values = [b'{"x": NaN, "c": "a"}'] * 5 + [
        b'{"x": 1, "c": "b: NaN"}',
        b'{"x": NaN, "c": "c: NaN"}',
    ]

    result = decode(values, {"x": "number", "c": "level"})

    assert result.columns == {"x": [None] * 5 + [1, None], "c": ["a"] * 5 + ["b: NaN", "c: NaN"]}


def test_invalid_value_keeps_its_row():
    result = decode(
        [b'{"x": "abc", "y": 1}', b'{"x": {"a": 1}, "y": [2]}', b'{"x": null}'], X | {"y": "number"}
    )

    assert result.columns == {"x": [INVALID, INVALID, None], "y": [1, INVALID, None]}


def test_registry_prefix_is_ignored():
    assert decode([b'\0\0\0\0\7{"x": 1}'] * 4 + [b'{"x": 2}', b'12345{"x": 3}'], X).columns[
        "x"
    ] == [1, 1, 1, 1, 2]


def test_cause_never_quotes_message():
    result = decode(
        [b'{"x": secret}', b'"secret"', b'{"secret": 1}', b'{"p": "secret"}'], X, rows_at="p"
    )

    assert len(result.causes) == 4
    assert "secret" not in str(result.causes)


def test_dotted_name_is_key_then_path():
    result = decode(
        [b'{"a.b": 1}', b'{"a": {"b": 2}}', b'{"a": {"b": 9}, "a.b": 3}'], {"a.b": "number"}
    )

    assert result.columns["a.b"] == [1, 2, 3]


def test_fields_reach_every_scope():
    fields = {
        "a": "f.age",
        "b": "v[1]",
        "c": "v.5",
        "d": '["x.y"]',
        "e": "$.model",
        "t": "header:ce_time",
    }
    value = dumps({"model": 7, "rows": [{"f": {"age": 1}, "v": [0, 2], "x.y": 3}, {"f": None}]})
    schema = dict.fromkeys("abcde", "number") | {"t": "time"}

    result = decode(
        [(value, [("ce_time", b"1970-01-01T00:00:01Z")])], schema, fields=fields, rows_at="rows"
    )

    assert [list(row.values()) for row in result.rows] == [
        [1, 2, None, 3, 7, 1000],
        [None] * 4 + [7, 1000],
    ]


def test_only_time_comes_from_envelope():
    value = dumps({"time": 5, "x": 9, "data": [{"x": None}, {"time": 6, "x": 1}]})

    result = decode([value], X | {"time": "time"}, rows_at="data", time={"field": "time"})

    assert result.columns == {"x": [None, 1], "time": [5000, 6000]}


def test_debezium_deletes_are_skipped():
    payloads = [
        {"after": {"x": 1}, "op": "c"},
        {"before": {"x": 1}, "after": None, "op": "d"},
        None,
        {"afterwards": 1},
    ]
    values = [*(dumps({"schema": None, "payload": payload}) for payload in payloads), None]

    result = decode(values, X, rows_at="payload.after")

    assert (result.columns["x"], result.skipped_count, result.rejected) == (
        [1],
        3,
        {3: "malformed"},
    )
    assert "payload.after" in result.causes[0]


@pytest.mark.parametrize("order", ["same", "reversed", "shuffled", "sparse"])
def test_key_order_does_not_matter(order):
    rows = make_events(20, numeric=300, categorical=20, missing=0.2)
    rng = random.Random(1)
    schema = {
        name: "number" if name.startswith("num") else "level" for name in rows[0] if "_" in name
    }
    arrange = {
        "same": list,
        "reversed": reversed,
        "shuffled": lambda pairs: rng.sample(pairs, len(pairs)),
        "sparse": lambda pairs: [pair for pair in pairs if pair[1] is not None],
    }[order]

    result = decode([dumps(dict(arrange(list(row.items())))) for row in rows], schema)

    assert result.rows == [{name: row[name] for name in schema} for row in rows]


@pytest.mark.parametrize(
    "make",
    [
        lambda: b'{"x": 1, "pad": "' + b"a" * limits.MAX_MESSAGE_BYTES + b'"}',
        lambda: b"[" + b"{}," * limits.MAX_MESSAGE_ROWS + b"{}]",
        lambda: b'{"x": [' + b"[]," * 2_000_000 + b"[]]}",
        lambda: b'{"unread": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    ],
    ids=["bytes", "rows", "containers", "nesting"],
)
def test_message_past_limit_is_rejected(make):
    result = decode([b'{"x": 1}', make(), b'{"x": 2}'], X)

    assert (result.columns["x"], result.rejected) == ([1, 2], {1: "too_large"})


def test_messages_at_the_limits_are_read():
    deep = (
        b'{"x": 1, "unread": '
        + b"[" * (limits.MAX_MESSAGE_NESTING - 1)
        + b"]" * (limits.MAX_MESSAGE_NESTING - 1)
        + b"}"
    )
    long = dumps([{"x": 1, "f": {}}] * limits.MAX_MESSAGE_ROWS)

    assert len(decode([deep, long], X).rows) == 1 + limits.MAX_MESSAGE_ROWS


def test_split_covers_large_batch():
    decoder = RecordDecoder(make_monitor(), {f"x{index}": "number" for index in range(1000)})
    values = [dumps([{}] * 1500), None, b"{}"] * 10

    parts = decoder.split(values)

    assert [value for part in parts for value in values[part]] == values
    assert max(decoder.decode(values[part]).rows.row_count for part in parts) <= 4000
    assert decoder.split([b"{}"] * 1000) == [slice(0, 1000)]


@pytest.mark.parametrize(
    ("config", "message_pattern"),
    [
        ({"fields": {"x": "a..b"}}, "fields.x: 'a..b' is not a path"),
        ({"fields": {"x": "a[-1]"}}, "fields.x"),
        ({"fields": {"x": ".".join("a" * 201)}}, "more than 200 steps"),
        ({"rows_at": "header:rows"}, "rows_at"),
        ({"columns": ["x"]}, "columns is for format kserve"),
    ],
)
def test_invalid_config_key_is_named(config, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        RecordDecoder(make_monitor(**config), X)


def test_discovered_names_read_values():
    row = {"a": 1, "b.c": 2, "n": {"x.y": 3, "v": [4, 5]}, "$.z": 6, "header:h": 7, "": 8}
    values = [None, b"{", dumps({"m": 2, "p": {"theirs": 1}}), dumps({"m": 1, "p": row})]
    config = {"rows_at": "p", "where": {"m": 1}}

    names = discover_fields(make_monitor(**config), values)

    assert names == ["a", "b.c", 'n["x.y"]', "n.v", "$.z", "header:h", ""]
    assert list(decode(values, dict.fromkeys(names, "any"), **config).rows[0].values()) == [
        *"123",
        INVALID,
        *"678",
    ]


@pytest.mark.parametrize(
    ("body", "rows_at", "fix"),
    [
        ({"schema": {}, "payload": {"x": 1}}, None, "set rows_at: payload"),
        (
            {"schema": {}, "payload": {"after": {"x": 1}, "op": "c"}},
            "payload",
            "set rows_at: payload.after",
        ),
        ([{"specversion": "1.0", "data": {"x": 1}}] * 2, None, "set rows_at: data"),
        ({"instances": [[1]]}, None, "set format: kserve"),
        ({"inputs": [{"name": "x", "datatype": "FP32"}]}, None, "set format: kserve"),
        ({"specversion": "1.0", "data_base64": "eyJ4IjoxfQ=="}, "data", "data_base64"),
        ('{"x": 1}', None, "only once"),
        ({"payload": '{"x": 1}'}, "payload", "only once"),
    ],
)
def test_unopened_envelope_names_fix(body, rows_at, fix):
    rows = [{"x": 1}, {"c": "a", "payload": 1}, {"x": None, "schema": 1, "payload": 1}]
    values = [dumps({rows_at: row} if rows_at else row) for row in rows]

    result = decode([*values, dumps(body)], {"c": "level"} | X, rows_at=rows_at)

    assert (result.columns["x"], result.rejected) == ([1, None, None], {3: "malformed"})
    assert fix in result.causes[0]


def test_long_shared_text_is_parsed_once():
    long = "1" * 20_000
    value = dumps({"t": long, "m": long, "rows": [{"t": 5}] + [{}] * 5000})
    config = {"rows_at": "rows", "time": {"field": "t"}, "fields": {"x": "$.m", "h": "header:h"}}

    tracemalloc.start()
    result = decode([(value, [("h", long.encode())])], X | {"t": "time", "h": "time"}, **config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert result.columns["t"] == [5000] + [None] * 5000
    assert peak < 10 * 2**20


@pytest.mark.parametrize("filler", [b"1", b"NaN", b'"\xff"'])
@pytest.mark.parametrize("opener", [b"[", b'["]\\"]\\\\",'])
def test_nesting_limit_is_exact(opener, filler):
    def nest(depth):
        return b'{"x": 1, "unread": ' + opener * (depth - 1) + filler + b"]" * (depth - 1) + b"}"

    limit = limits.MAX_MESSAGE_NESTING

    result = decode([nest(limit), nest(limit + 1), nest(5000)], X)

    assert (result.message_indices, result.rejected) == ([0], {1: "too_large", 2: "too_large"})


def test_brackets_in_strings_are_not_nesting():
    assert decode([dumps({"x": 1, "text": '"[{' * 1000})], X).columns["x"] == [1]


def test_bad_message_after_clean_batch():
    decoder = RecordDecoder(make_monitor(), X)
    clean = [b'{"x": 1}'] * 3

    for payload in (b"{", b"3", b'[{"x": 2}]', b'{"x": NaN}', b"{}"):
        decode(clean, X, decoder)

        assert vars(decode([*clean, payload], X, decoder)) == vars(decode([*clean, payload], X))


def test_avro_json_unions_are_unwrapped():
    rows = [{"x": 1.5, "c": "a"}, {"x": None, "c": None}]
    fastavro.json_writer(text := io.StringIO(), avro_schema(rows), rows)
    payloads = text.getvalue().encode().splitlines()

    assert decode(payloads, X | {"c": "level"}).rows == rows
    assert decode(payloads, X, fields={"x": "x.double"}).columns["x"] == [1.5, None]
