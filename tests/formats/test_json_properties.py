"""Whichever fast path a batch takes, it matches `json.loads` and `ValueParser` on each message."""

import json
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi.formats import RecordDecoder
from stream_psi.formats.field_path import format_path
from stream_psi.formats.json.nesting import count_brackets
from tests.formats.helpers import decode, make_monitor
from tests.formats.oracle import has_key, parse_at

seeded = settings(max_examples=250, deadline=None, derandomize=True, database=None)

KEYS = ["a", "b", "c", "0", "NaN", "class", "é ü", "keys", "a.b", 'q"\\', "", "$"]
NUMBERS = [
    "0",
    "-0",
    "1",
    "1.0",
    "1.5",
    "-200",
    "1e3",
    "1E-400",
    "0.1",
    "9007199254740993",
    "18446744073709551616",
]
BARE = ["NaN", "Infinity", "-Infinity", "1e999", "-1e999", "9" * 400, "true", "false", "null"]
STRINGS = [
    "",
    "NA",
    "Null",
    "null",
    "?",
    " 1",
    "01",
    "1_0",
    "0x1",
    "True",
    "inf",
    "-nan",
    "+1",
    "1.",
    "a: NaN",
    "x\ud800",
]

numbers = st.sampled_from(NUMBERS) | st.floats(allow_nan=False, allow_infinity=False).map(repr)
number_texts = numbers.map(json.dumps)
texts = (st.sampled_from(STRINGS + BARE) | st.text(max_size=4)).map(json.dumps)
scalars = numbers | st.sampled_from(BARE) | number_texts | texts
# A batch often holds one kind of value, since that is when a fast path applies.
VALUE_STRATEGIES = [
    numbers,
    numbers | st.sampled_from(["null", "true"]),
    numbers | st.sampled_from(BARE[:3]),
    number_texts,
    number_texts | texts,
    number_texts | st.sampled_from(["null", '"NA"', '"Null"']),
    scalars,
    scalars | st.sampled_from(["[]", "[1, NaN]", "{}", '{"a": 1}']),
]


def make_objects(values, config):
    def write(pairs, colon, ascii_only):
        return (
            "{"
            + ",".join(
                json.dumps(key, ensure_ascii=ascii_only) + colon + value for key, value in pairs
            )
            + "}"
        )

    pairs = st.lists(st.tuples(st.sampled_from(config), values), max_size=6)  # A key may repeat.
    return st.builds(write, pairs, st.sampled_from([":", ": ", " :\n"]), st.booleans())


def make_arrays(items):
    return st.lists(items, max_size=3).map(lambda parts: f"[{','.join(parts)}]")


@st.composite
def make_damaged(draw, messages):
    value = draw(messages)
    index = draw(st.integers(0, len(value)))
    noise = draw(
        st.sampled_from(
            [b"\xff", b"\n", b"NaN", b"Infinity", b'"', b"{", b"]", b",", b"\\", b"\xef\xbb\xbf"]
        )
    )
    return draw(
        st.sampled_from(
            [value[:index], value[index:], value[:index] + noise + value[index:], value + value]
        )
    )


@st.composite
def make_cases(draw):
    config = draw(st.lists(st.sampled_from(KEYS), min_size=1, max_size=4, unique=True))
    values = draw(st.sampled_from(VALUE_STRATEGIES))
    depth = draw(st.integers(1, 2))
    row = make_objects(
        values if depth == 1 else make_objects(values, config) | make_arrays(values) | values,
        [*config, "unread"],
    )
    body = (
        row | row | make_arrays(row) | make_arrays(row | values) | values
        if draw(st.booleans())
        else row
    )
    rows_at = draw(st.sampled_from([None, None, "p"]))
    text = make_objects(body, ["p", "p", "p", "other"]) if rows_at else body
    intact = (text | make_arrays(text) if rows_at else text).map(str.encode)
    message = st.one_of(
        intact, intact, intact, make_damaged(intact), st.none(), intact.map(b"\xef\xbb\xbf".__add__)
    )
    paths = draw(
        st.lists(
            st.lists(st.sampled_from(config), min_size=1, max_size=depth).map(tuple),
            min_size=1,
            max_size=4,
        )
    )
    column_types = [draw(st.sampled_from(["number", "number", "level"])) for _ in paths]
    return (
        draw(st.lists(message if draw(st.booleans()) else intact, max_size=12)),
        paths,
        column_types,
        rows_at,
    )


def parse_rows(value, rows_at):
    """Raises ValueError if the message is malformed."""

    def unpack(node):
        rows = node if isinstance(node, list) else [node]
        if not all(isinstance(row, dict) for row in rows):
            raise ValueError
        return rows

    constants = {
        "NaN": None,
        "Infinity": math.inf,
        "-Infinity": -math.inf,
    }  # NaN is a null, also where rows should be.
    rows = unpack(
        json.loads(value.decode("utf-8-sig", errors="replace"), parse_constant=constants.get)
    )
    if rows_at:
        return [
            row
            for outer in rows
            if outer.get(rows_at, 0) is not None
            for row in unpack(outer.get(rows_at))
        ]
    return rows


def assert_matches_json_loads(values, paths, column_types, rows_at, first_values=None):
    names = [f"feature {index}" for index in range(len(paths))]
    rows = []
    message_indices = []
    rejected = {}
    for index, value in enumerate(values):
        try:
            message_rows = [] if value is None else parse_rows(value, rows_at)
        except ValueError:
            rejected[index] = "malformed"
            continue
        message_rows = [row for row in message_rows if any(has_key(row, path) for path in paths)]
        rows += [
            dict(
                zip(
                    names,
                    map(parse_at, [row] * len(paths), paths, column_types, strict=True),
                    strict=True,
                )
            )
            for row in message_rows
        ]
        message_indices += [index] * len(message_rows)

    fields = dict(zip(names, map(format_path, paths), strict=True))
    schema = dict(zip(names, column_types, strict=True))
    decoder = RecordDecoder(make_monitor(fields=fields, rows_at=rows_at), schema)

    if first_values:  # They determine the path that later batches take.
        decode(first_values, schema, decoder)
    result = decode(values, schema, decoder)

    assert result.rows == rows
    assert (result.message_indices, result.rejected) == (message_indices, rejected)


@settings(seeded, max_examples=300)
@given(make_cases())
def test_batch_matches_json_loads(case):
    assert_matches_json_loads(*case)


@settings(seeded, max_examples=100)
@given(st.data())
def test_exceptions_in_regular_batch_match_json_loads(data):
    column_types = {"a": "number", "b": "level", "c": "number", "é ü": "level", "0": "level"}
    keys = data.draw(st.permutations(list(column_types)))[: data.draw(st.integers(2, 5))]
    levels = data.draw(st.lists(texts, min_size=1, max_size=3))

    def write_message(index, replacements):
        values = {
            "a": NUMBERS[index % len(NUMBERS)],
            "b": levels[index % len(levels)],
            "c": str(index),
            "é ü": f'"{index % 3}"',
            "0": str(index % 2),
        }
        pairs = (values | replacements).items()
        return ("{" + ",".join(f'"{key}":{value}' for key, value in pairs if value) + "}").encode()

    regular_messages = [write_message(index, {}) for index in range(200)]
    messages = regular_messages[:20]
    replacements = st.dictionaries(st.sampled_from(keys), st.none() | VALUE_STRATEGIES[-1])
    intact = replacements.map(lambda values: write_message(0, values))
    exceptions = intact | intact.map(b"[%s]".__mod__) | make_damaged(intact)
    for message in data.draw(st.lists(exceptions, max_size=4)):
        index = data.draw(st.integers(0, len(messages)))
        messages[index:index] = [message] * data.draw(st.sampled_from([1, 30]))

    paths = [(key,) for key in keys]
    types = [column_types[key] for key in keys]
    assert_matches_json_loads(messages, paths, types, None, regular_messages)


@seeded
@given(
    st.sampled_from(VALUE_STRATEGIES).flatmap(lambda kind: st.lists(kind, min_size=1, max_size=8))
)
def test_column_matches_value_parser(values):
    result = decode([f'{{"x": {value}}}'.encode() for value in values], {"x": "number"})

    assert result.columns["x"] == [parse_at(json.loads(value), (), "number") for value in values]


@seeded
@given(st.lists(st.text("{[]};[a", max_size=150).map(str.encode) | st.binary(max_size=70)))
def test_bracket_counts_match_bytes_count(payloads):
    object_counts = [payload.count(b"{") for payload in payloads]
    container_counts = [payload.count(b"{") + payload.count(b"[") for payload in payloads]

    assert count_brackets(payloads).tolist() == object_counts
    assert count_brackets(payloads, includes_arrays=True).tolist() == container_counts
