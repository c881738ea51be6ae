import json
from datetime import datetime
from decimal import Decimal

import numpy as np
import pytest

from stream_psi.data.batch import DictionaryColumn, RowBatch
from stream_psi.errors import InputError
from stream_psi.formats import create_encoder
from tests.formats.helpers import decode, make_monitor
from tests.formats.messages import RESPONSE

SCHEMA = {"x": "number", "a.b": "number", "0": "level", "utc": "time", "wall": "time"}
ROWS = RowBatch(
    3,
    {
        "x": np.array([0.1, np.nan, -np.inf]),
        "a.b": [Decimal("1.50"), None, np.int8(3)],
        "0": DictionaryColumn([None, "é", b"raw"], np.array([1, 0, 2])),
        "utc": np.array([1000, "NaT", 3000], "datetime64[ms]"),
        "wall": [datetime(1970, 1, 1)] * 3,
    },
)
EXPECTED = {
    "x": [0.1, None, -np.inf],
    "a.b": [1.5, None, 3],
    "0": ["é", None, "raw"],
    "utc": [1000, None, 3000],
    "wall": [5 * 3_600_000] * 3,
}


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"fields": {"x": "f.v[2]", "a.b": "f.v[0]", "utc": "header:ce_time", "0": "header:level"}},
        {
            "rows_at": "payload.after",
            "fields": {"utc": "$.ts"},
            "where": {"payload.op": ["c", "u"], "header:m": True},
        },
        {"where": {"meta.model": "credit", "version": 2}},
        {"format": "kserve"},
        {
            "format": "kserve",
            "columns": ["unread", *SCHEMA],
            "rows_at": "data",
            "where": {"source": "m"},
        },
        {"format": "kserve", "fields": {"x": "predictions.score"}},
        {
            "format": "kserve",
            "columns": list(SCHEMA),
            "where": {"header:ce_type": RESPONSE[0][1].decode()},
        },
    ],
)
def test_encoding_round_trips(config):
    messages = create_encoder(make_monitor(**config), list(SCHEMA))(ROWS)

    assert decode(messages, SCHEMA, **config).columns == EXPECTED


def test_path_like_name_stays_a_key():
    columns = {"header:x": [1], "$.y": [2], "y": [3]}

    messages = create_encoder(make_monitor(), list(columns))(RowBatch(1, columns))

    assert [(json.loads(value), headers) for value, headers in messages] == [
        ({"header:x": 1, "$.y": 2, "y": 3}, None)
    ]
    assert decode(messages, dict.fromkeys(columns, "number")).columns == columns


def test_message_shape_follows_config():
    config = {
        "rows_at": "data",
        "fields": {"x": "v[1]"},
        "where": {"type": "scored", "header:m": "a"},
    }

    value, headers = create_encoder(make_monitor(**config), ["x"])(ROWS)[0]

    assert (json.loads(value), headers) == (
        {"type": "scored", "data": {"v": [None, 0.1]}},
        [("m", b"a")],
    )


@pytest.mark.parametrize(
    ("config", "message_pattern"),
    [({"format": "arrow"}, "only json and kserve"), ({"fields": {"utc": "x.t"}}, "inside another")],
)
def test_unsupported_config_is_named(config, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        create_encoder(make_monitor(**config), list(SCHEMA))
