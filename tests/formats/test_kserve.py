import pytest

from stream_psi.formats import RecordDecoder
from tests.formats.helpers import decode, make_monitor
from tests.formats.messages import REQUEST, RESPONSE, dumps

AB = {"a": "number", "b": "number"}
ONLY_RESPONSES = {"header:ce_type": RESPONSE[0][1].decode()}


def make_tensor(name, shape, data):
    return {"name": name, "shape": shape, "datatype": "FP32", "data": data}


def decode_bodies(bodies, schema=AB, **config):
    messages = [
        (dumps(body), REQUEST if body.keys() & {"instances", "inputs"} else RESPONSE)
        for body in bodies
    ]
    return decode(messages, schema, format="kserve", **config)


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [[1, 2], [3, 4]]},
        {"instances": [{"a": 1, "b": 2}, {"b": 4, "a": 3}]},
        {"instances": [{"a": [1, 3], "b": [2, 4]}]},
        {"instances": [{"a": [1], "b": [2]}, {"a": [3], "b": [4]}]},
        {"instances": [[{"a": 1, "b": 2}], [{"a": 3, "b": 4}]]},
        {"inputs": [[1, 2], [3, 4]]},
        {"inputs": {"a": [1, 3], "b": [[2], [4]]}},
        {
            "inputs": [make_tensor("input-0", [2, 2], [1, 2, 3, 4])],
            "outputs": [{"name": "predict"}],
        },
        {"inputs": [make_tensor("input-0", [2, 2], [[1, 2], [3, 4]])]},
        {"inputs": [make_tensor("input-0", [-1, 2], [1, 2, 3, 4])]},
        {
            "inputs": [
                make_tensor("flags", [3], [1, 1, 1]),
                make_tensor("input-0", [2, 1, 2], [[[1, 2]], [[3, 4]]]),
            ]
        },
        {
            "inputs": [
                make_tensor("b", [2], [2, 4]),
                make_tensor("a", [2, 1], [[1], [3]]),
                make_tensor("unread", [1], [0]),
            ]
        },
        {
            "inputs": [
                make_tensor("b", [2], [2, 4]),
                make_tensor("a", [2, 1], [1, 3]),
                make_tensor("unread", [2], [0, 0]),
            ]
        },
        {"inputs": [make_tensor("b", [2], [2, 4]), make_tensor("a", [2, 1], [[1], [3]])]},
        {
            "inputs": [
                make_tensor("b", [2], [2, 4]),
                make_tensor("a", [2], [1, 3]),
                {"name": "image", "shape": [2, 99]},
            ]
        },
        {"inputs": [make_tensor("x", [2, 1], [1, 3]), make_tensor("y", [2, 1], [2, 4])]},
        {"inputs": [make_tensor("x", [2], [1, 3]), make_tensor("y", [2], [2, 4])]},
    ],
)
def test_each_request_shape_gives_rows(body):
    assert decode_bodies([body], columns=["a", "b"]).columns == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    "body", [{"instances": [1, 2]}, {"inputs": [make_tensor("x", [2], [1, 2])]}]
)
def test_flat_vector_is_one_row(body):
    assert decode_bodies([body], columns=["a", "b"]).rows == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [[1, 2, 3]]},
        {"instances": [[1, 2], [3]]},
        {"instances": [{"a": 1}, [1, 2]]},
        {"instances": 3},
        {"inputs": [make_tensor("x", [2, 2], [1, 2, 3])]},
        {"inputs": [make_tensor("x", [10**12, 2], [1, 2])]},
        {"inputs": [make_tensor("x", [2, 0], [])]},
        {"inputs": [make_tensor("a", [2], [1, 2]), make_tensor("b", [1], [1])]},
        {"inputs": [make_tensor("a", [2], [1]), make_tensor("b", [2], [1])]},
        {"inputs": [{"name": "x", "shape": [1, 2], "parameters": {"binary_data_size": 8}}]},
        {"a": 1, "b": 2},
    ],
)
def test_inconsistent_request_is_malformed(body):
    result = decode_bodies([body, {"instances": [[5, 6]]}], columns=["a", "b"])

    assert (result.rows, result.rejected) == ([{"a": 5, "b": 6}], {0: "malformed"})


BOTH_SIDES = [
    {"instances": [[1, 2]]},
    {"predictions": [[0.3, 0.7]]},
    {"error": "the model is not ready"},
    {"inputs": [make_tensor("x", [1, 2], [3, 4])], "outputs": [{"name": "proba"}]},
    {"model_name": "m", "outputs": [make_tensor("proba", [1, 2], [0.1, 0.9])]},
]


def test_response_is_not_read_as_request():
    result = decode_bodies(BOTH_SIDES, columns=["a", "b"])

    assert (result.columns, result.skipped_count) == ({"a": [1, 3], "b": [2, 4]}, 3)


@pytest.mark.parametrize(("path", "score"), [("predictions[1]", 0.7), ("proba[1]", 0.9)])
def test_output_monitor_skips_requests(path, score):
    result = decode_bodies(BOTH_SIDES, {"score": "number"}, fields={"score": path})

    assert (result.columns["score"], result.skipped_count) == ([score], 4)


def test_columns_name_selected_responses():
    assert decode_bodies(BOTH_SIDES, columns=["a", "b"], where=ONLY_RESPONSES).columns == {
        "a": [0.3, 0.1],
        "b": [0.7, 0.9],
    }


def test_mixed_baseline_is_rejected():
    result = decode_bodies(
        BOTH_SIDES[:2], AB | {"p": "number"}, columns=["a", "b"], fields={"p": "predictions[1]"}
    )

    assert result.rejected == {1: "malformed"}
    assert "one monitor each" in result.causes[0]


def test_joined_log_gives_complete_rows():
    body = {"instances": [[1, 2], [3, 4]], "predictions": [0, 1]}

    result = decode_bodies([body], AB | {"predictions": "level"}, columns=["a", "b"])

    assert result.columns == {"a": [1, 3], "b": [2, 4], "predictions": ["0", "1"]}


def test_structured_cloudevent_is_read():
    event = {
        "type": REQUEST[0][1].decode(),
        "time": "1970-01-01T00:00:02Z",
        "data": {"instances": [[1, 2]]},
    }

    result = decode_bodies(
        [event], AB | {"time": "time"}, columns=["a", "b"], rows_at="data", time={"field": "time"}
    )

    assert result.rows == [{"a": 1, "b": 2, "time": 2000}]


def test_where_skips_other_row_width():
    bodies = [
        {"parameters": {"m": name}, "instances": [row]}
        for name, row in (("ours", [1, 2]), ("theirs", [1]))
    ]

    result = decode_bodies(bodies, columns=["a", "b"], where={"parameters.m": "ours"})

    assert (len(result.rows), result.skipped_count) == (1, 1)


@pytest.mark.parametrize(
    "body",
    [[{"inputs": {"a": [0] * 40_000}}] * 3, {"inputs": {"a": [0] * 1000, "b": "1" * 1000}}],
    ids=["rows", "text"],
)
def test_expanding_message_is_rejected(body):
    result = decode([dumps(body), dumps({"inputs": {"a": [1, 2], "b": "3"}})], AB, format="kserve")

    assert (result.columns, result.rejected) == ({"a": [1, 2], "b": [3, 3]}, {0: "too_large"})


def test_narrow_objects_are_split():
    schema = {f"x{index}": "number" for index in range(1000)}
    decoder = RecordDecoder(make_monitor(format="kserve", columns=list(schema)), schema)

    assert len(decoder.split([dumps({"instances": [{"x0": 1}] * 3000})] * 10)) == 10


def test_only_narrow_tensors_are_split():
    schema = {f"x{index}": "number" for index in range(200)}
    decoder = RecordDecoder(make_monitor(format="kserve"), schema)
    wide = dumps({"inputs": [make_tensor(name, [1], [0]) for name in schema]})
    narrow = dumps({"inputs": [make_tensor("x0", [15_000], [0] * 15_000)]})

    assert [len(decoder.split([payload] * 50)) for payload in (wide, narrow)] == [1, 50]


def test_large_batch_keeps_each_outcome():
    """The batch is decoded in several chunks."""
    transformer = [*REQUEST, ("ce_component", b"transformer")]
    messages = []
    for index in range(100):
        body = {"id": "x" * 5000, "parameters": {"m": index % 2}, "instances": [[index, 0]]}
        messages += [
            (dumps([body, body]), REQUEST),
            (dumps(body), transformer),
            (b"[" * 500, REQUEST),
            (dumps(body | {"instances": [[index]]}), REQUEST),
        ]

    result = decode(messages, AB, format="kserve", columns=["a", "b"], where={"parameters.m": 1})

    assert result.columns["a"] == sorted([*range(1, 100, 2)] * 2)
    assert result.rejected == (
        dict.fromkeys(range(2, 400, 4), "too_large") | dict.fromkeys(range(7, 400, 8), "malformed")
    )
