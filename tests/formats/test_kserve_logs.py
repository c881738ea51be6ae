"""Real inference traffic, and what KServe's logger publishes beside it.

mlserver_payloads.json holds, as Latin-1, the requests that MLServer 1.7.1's codecs and tritonclient
made for the two rows of EXPECTED, and that server's responses over REST and gRPC.
"""

import json
import math
import random
from pathlib import Path

import pytest

from stream_psi.formats import discover_fields
from tests.formats.helpers import decode, make_monitor
from tests.formats.messages import REQUEST, dumps
from tests.formats.oracle import damage

_CAPTURE = json.loads(Path(__file__).with_name("mlserver_payloads.json").read_text())
PAYLOADS = {name: text.encode("latin-1") for name, text in _CAPTURE.items()}
SCHEMA = {"age": "number", "income": "number", "region": "level"}
EXPECTED = {"age": [30, 40], "income": [1.5, 2.5], "region": ["north", "süd"]}
AGE = {"age": "number"}
FRAME_REQUESTS = [
    f"{name}_request"
    for name in ("rest_frame", "grpc_frame", "grpc_raw", "triton_binary", "triton_mixed")
]


def decode_kserve(messages, schema=SCHEMA, **config):
    return decode(messages, schema, format="kserve", **config)


@pytest.mark.parametrize("name", FRAME_REQUESTS)
@pytest.mark.parametrize("count", [1, 3])
def test_named_tensors_give_two_rows(name, count):
    result = decode_kserve([PAYLOADS[name]] * count)

    assert result.columns == {key: values * count for key, values in EXPECTED.items()}
    assert discover_fields(make_monitor(format="kserve"), [PAYLOADS[name]]) == list(SCHEMA)


@pytest.mark.parametrize("name", ["rest_matrix_request", "grpc_matrix_request"])
def test_matrix_is_named_by_columns(name):
    result = decode_kserve([PAYLOADS[name]], AGE, columns=["age", "income"])

    assert result.columns == {"age": [30, 40]}
    assert discover_fields(make_monitor(format="kserve"), [PAYLOADS[name]]) == [
        "input-1.0",
        "input-1.1",
    ]


@pytest.mark.parametrize("name", ["rest_response", "grpc_frame_response", "grpc_raw_response"])
def test_response_counts_only_for_outputs(name):
    result = decode_kserve([PAYLOADS[name]], {"score": "number"}, fields={"score": "proba[1]"})

    assert result.columns == {"score": [0.25, 0.5]}
    assert decode_kserve([PAYLOADS[name]]).featureless == [0]


def test_raw_grpc_response_is_not_a_request():
    messages = [PAYLOADS["grpc_raw_response"]]

    assert decode_kserve(messages, AGE, columns=["age", "income"]).rows == []


def test_where_reads_grpc_model_name():
    where = {"model_name": "credit", "parameters.content_type": "pd"}

    assert decode_kserve([PAYLOADS["grpc_frame_request"]], where=where).columns == EXPECTED


@pytest.mark.parametrize("name", FRAME_REQUESTS)
def test_truncated_request_is_never_a_row(name):
    payload = PAYLOADS[name]

    result = decode_kserve([*(payload[:size] for size in range(1, len(payload))), payload])

    # Protobuf that ends between two tensors is valid, and then has both rows of fewer features.
    assert all(result.message_indices.count(index) == 2 for index in result.message_indices)
    assert len(result.rows) == (6 if name == "grpc_frame_request" else 2)


@pytest.mark.parametrize("name", FRAME_REQUESTS)
def test_damage_spares_neighbours(name):
    rng = random.Random(0)
    payloads = [*(damage(rng, PAYLOADS[name]), PAYLOADS[name]) for _ in range(200)]

    result = decode_kserve(payloads)

    pairs = zip(result.message_indices, result.columns["age"], strict=True)
    assert [age for index, age in pairs if index % 2] == [30, 40] * 200


def test_binary_data_is_not_taken_for_nesting():
    tensor = {"name": "age", "shape": [500], "datatype": "UINT8"}
    header = dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 500}}]})

    assert decode_kserve([header + b"[" * 500], AGE).columns["age"] == [ord("[")] * 500


@pytest.mark.parametrize(
    "payload",
    [
        *(PAYLOADS[name] for name in ("server_ready", "server_metadata", "model_metadata")),
        PAYLOADS["repository_index"],
        dumps({"name": "credit", "ready": True}),
        dumps({"models": ["credit"]}),
        dumps({"explanations": {"masks": [[0, 1]]}}),
        dumps({"meta": {"name": "AnchorTabular"}, "data": {"anchor": ["age > 30"]}}),
    ],
)
def test_service_calls_are_skipped(payload):
    result = decode_kserve([payload] * 2, columns=list(SCHEMA))

    assert (result.skipped_count, result.featureless) == (2, [])


def test_transformer_copy_is_not_counted():
    messages = [
        (dumps({"instances": [[age]]}), [*REQUEST, ("ce_component", component)])
        for age, component in enumerate([b"transformer", b"predictor", b"explainer"])
    ]

    default = decode_kserve(messages, AGE, columns=["age"])
    selected = decode_kserve(
        messages, AGE, columns=["age"], where={"header:ce_component": "transformer"}
    )

    assert (default.columns["age"], default.featureless) == ([1], [0, 2])
    assert selected.columns["age"] == [0]


def test_structured_event_names_its_component():
    payloads = [
        dumps({"component": component, "data": {"instances": [{"age": age}]}})
        for age, component in enumerate(["transformer", "predictor"])
    ]

    assert decode_kserve(payloads, AGE, rows_at="data").columns["age"] == [1]


def test_indexed_frame_gives_two_rows():
    frame = {"age": {"0": 30, "1": 40}, "income": {"1": 2.5, "0": 1.5}}
    payloads = [dumps({"inputs": [frame | {"region": {"0": "north", "1": "süd"}}]})]

    assert decode_kserve(payloads).columns == EXPECTED
    assert discover_fields(make_monitor(format="kserve"), payloads) == list(SCHEMA)


TENSOR_CHANGES = [
    *[{}] * 6,
    *({"data": data} for data in ([math.nan], [[1]], [1, [2]], [[1], [2]], 1, "a")),
    *({"shape": shape} for shape in ([], [1], [2], [1, 0], [1, 2], [-1, 1], [True, 1], [1.0, 1])),
    {"name": 1},
]


def make_body(rng):
    row_count = rng.choice([1, 1, 2])
    rows = [
        [rng.choice([1, 2, None, "a"]) for _ in range(rng.choice([2] * 9 + [3]))]
        for _ in range(row_count)
    ]
    columns = {"age": [row[0] for row in rows], "income": [row[1] for row in rows]}
    tensors = [
        {"name": name, "shape": [row_count, 1], "data": data[: rng.choice([2] * 9 + [0])]}
        for name, data in columns.items()
    ]
    records = [{"age": row[0]} for row in rows]
    return {
        "positional": {"instances": rng.choice([rows] * 9 + [rows[0], [records]])},
        "records": {"instances": rng.choice([records] * 9 + [[columns], [{"other": 1}]])},
        "tensors": {
            "inputs": rng.choice([tensors] * 9 + [tensors[::-1]]),
            "outputs": [{"name": "p"}],
        },
        "matrix": {
            "inputs": [{"name": "x", "shape": [row_count, 2], "data": [*row for row in rows]}]
        },
        "irregular tensors": {"inputs": [tensors[0] | rng.choice(TENSOR_CHANGES), tensors[1]]},
        "outputs": {"outputs": [tensors[0] | rng.choice(TENSOR_CHANGES), tensors[1]]},
        "vector": {"inputs": [{"name": "x", "shape": [row_count], "data": columns["age"]}]},
        "predictions": {"predictions": rng.choice([rows, columns["age"], records])},
    }


@pytest.mark.parametrize("kind", make_body(random.Random(0)))
@pytest.mark.parametrize("columns", [[], ["age", "income"]])
def test_batch_matches_single_messages(kind, columns):
    rng = random.Random(0)
    for _ in range(30):
        payloads = [dumps(make_body(rng)[kind]) for _ in range(3)]

        result = decode_kserve(payloads, AGE, columns=columns)

        singles = [decode_kserve([payload], AGE, columns=columns) for payload in payloads]
        assert result.rows == [*single.rows for single in singles]
        assert result.causes == [*single.causes for single in singles]
        assert len(result.featureless) == sum(len(single.featureless) for single in singles)
