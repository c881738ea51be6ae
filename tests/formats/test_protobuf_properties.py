"""The Protobuf decoder agrees with parsing each message alone, also for damaged messages."""

import itertools
import random

import pytest
from google.protobuf.message import DecodeError

from stream_psi.formats import RecordDecoder
from stream_psi.formats.field_path import format_path
from stream_psi.formats.protobuf import transposer
from tests.formats.helpers import PARSER, decode, make_monitor
from tests.formats.messages import protobuf_types
from tests.formats.oracle import damage, has_key, list_paths, parse_at

INTEGERS = {
    **dict.fromkeys(["int32", "sint32", "sfixed32"], (0, 1, -1, 2**31 - 1, -(2**31))),
    **dict.fromkeys(["int64", "sint64", "sfixed64"], (0, 300, -1, 2**53 + 1, -(2**63))),
    **dict.fromkeys(["uint32", "fixed32"], (0, 7, 2**32 - 1)),
    **dict.fromkeys(["uint64", "fixed64"], (0, 7, 2**64 - 1)),
}
VALUES = INTEGERS | {
    "double": (0.0, 0.1, -2.5, float("inf")),
    "float": (0.0, 0.1, -2.5),
    "bool": (False, True),
    "string": ("", "a", "é", "7", "x" * 200),
    "bytes": (b"", b"a", b"\xff"),
    "Grade": (0, 1, 2),
}
CHOICES = ("double", "string", "sint32", "Event")
HEADERS = {
    "proto2": 'syntax = "proto2";',
    "proto3": 'syntax = "proto3";',
    "edition": 'edition = "2023";',
}


def make_schema(syntax):
    label = "optional" if syntax == "proto2" else ""
    declarations = [f"{label} {name} one_{name}" for name in (*VALUES, "Event")]
    declarations += [f"repeated {name} many_{name}" for name in (*VALUES, "Event")]
    declarations += ["map<string, double> map_double", "map<int32, Event> map_Event"]
    if syntax == "proto3":
        declarations += [f"optional {name} optional_{name}" for name in VALUES]
    fields = [f"{text} = {number};" for number, text in enumerate(declarations, 1)]
    if syntax == "edition":
        fields.append("Event group_Event = 100 [features.message_encoding = DELIMITED];")
    members = (f"{name} choice_{name} = {number};" for number, name in enumerate(CHOICES, 101))
    fields.append(f"oneof choice {{ {' '.join(members)} }}")
    enum = "enum Grade { A = 0; B = 1; C = 2; }"
    return f"{HEADERS[syntax]} {enum} message Event {{ {' '.join(fields)} }}"


def make_fields(rng, descriptor, depth):
    def make_value(type_name):
        if type_name == "Event":
            return make_fields(rng, descriptor, depth - 1)
        return rng.choice(VALUES[type_name])

    values = {}
    for field in rng.sample(list(descriptor.fields), 14 if depth else 3):
        kind, type_name = field.name.split("_")
        if type_name == "Event" and not depth:
            continue
        if kind == "many":
            values[field.name] = [make_value(type_name) for _ in range(rng.randrange(4))]
        elif kind == "map":
            keys = (0, 5) if type_name == "Event" else ("", "k")
            values[field.name] = {key: make_value(type_name) for key in keys}
        else:
            values[field.name] = make_value(type_name)
    return values


def to_document(message):
    def convert(field, value):
        if field.message_type:
            return to_document(value)
        names = field.enum_type.values_by_number if field.enum_type else {}
        return names[value].name if value in names else value

    document = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name.startswith("map"):
            value_field = field.message_type.fields_by_name["value"]
            document[field.name] = {str(key): convert(value_field, value[key]) for key in value}
        elif field.is_repeated:
            document[field.name] = [convert(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            document[field.name] = None
        else:
            document[field.name] = convert(field, value)
    return document


@pytest.fixture(scope="module", params=HEADERS)
def event_type(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    event_class = protobuf_types(directory, make_schema(request.param))("Event")
    return event_class, {"format": "protobuf", "schema_file": directory / "event.binpb"}


@pytest.mark.parametrize("seed", range(30))
def test_batch_matches_single_parses(event_type, seed):
    event_class, config = event_type
    rng = random.Random(seed)
    events = [event_class(**make_fields(rng, event_class.DESCRIPTOR, 2)) for _ in range(24)]
    payloads = [event.SerializeToString() for event in events]
    payloads[1] += payloads[2]  # Its fields repeat, and are merged.
    damaged_indices = rng.sample(range(24), 8 * (seed % 2))
    for index in damaged_indices:
        payloads[index] = damage(rng, payloads[index])
    paths = {
        path for event in events[:8] for path in rng.sample([*list_paths(to_document(event))], 3)
    }
    paths = sorted(paths)
    types = {
        format_path(path): "level" if "Grade" in str(path) else rng.choice(["number", "level"])
        for path in paths
    }

    result = decode(payloads, types, **config)

    rows = dict(zip(result.message_indices, result.rows, strict=True))
    causes = dict(zip(result.rejected, result.causes, strict=True))
    for index, payload in enumerate(payloads):
        try:
            document = to_document(event_class.FromString(payload))
        except DecodeError, UnicodeDecodeError:
            # The items of a list or map of messages are parsed only if they are read.
            assert index in causes or any(path[0] in ("many_Event", "map_Event") for path in paths)
            continue
        if index in causes:  # Protobuf's parser takes a field of another wire type for unknown.
            assert index in damaged_indices
            assert "in another type" in causes[index] or "holds no field" in causes[index]
        elif any(has_key(document, path) for path in paths):
            assert rows[index] == {
                name: parse_at(document, path, types[name])
                for name, path in zip(types, paths, strict=True)
            }


@pytest.mark.parametrize("path", ["choice_double", "choice_string", "choice_Event.one_int32"])
def test_last_oneof_member_applies(event_type, path):
    event_class, config = event_type
    members = [
        {"choice_double": 1.5},
        {"choice_string": "7"},
        {"choice_Event": {"one_int32": 3}},
        {"choice_Event": {"one_bool": True}},
    ]
    parts = [event_class(one_bool=True, **member).SerializeToString() for member in members]
    payloads = [b"".join(sequence) for sequence in itertools.product(parts, repeat=3)]

    result = decode(payloads, {path: "number", "one_bool": "level"}, **config)

    assert result.columns[path] == [
        parse_at(to_document(event_class.FromString(payload)), path.split("."), "number")
        for payload in payloads
    ]


def test_value_equal_to_marker_is_read(event_type, monkeypatch):
    event_class, config = event_type
    markers = iter([7, 8])
    monkeypatch.setattr(transposer.secrets, "randbits", lambda bit_count: next(markers))
    payloads = [event_class(one_fixed32=value).SerializeToString() for value in (6, 7, 9)]
    schema = {"one_fixed32": "number"}

    result = decode(payloads, schema, RecordDecoder(make_monitor(**config), schema))

    assert result.columns == {"one_fixed32": [6, 7, 9]}


@pytest.mark.parametrize(
    "texts", [["a", "\x1f"], ["\x1f", None], [None, "\x1f", "a"], ["\x1f", "\x1f"]]
)
@pytest.mark.parametrize("type_name", ["string", "bytes"])
def test_text_equal_to_marker_is_read(type_name, texts, tmp_path):
    schema = f'syntax = "proto3"; message Event {{ optional {type_name} text = 1; }}'
    event_class = protobuf_types(tmp_path, schema)("Event")
    payloads = [event_class(text=text and text.encode()).SerializeToString() for text in texts]
    config = {"format": "protobuf", "schema_file": tmp_path / "event.binpb"}

    result = decode(payloads, {"text": "level"}, **config)

    assert result.columns == {"text": [text and PARSER.parse_level(text) for text in texts]}
