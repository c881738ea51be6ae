"""The stored keys of records."""

import json

import numpy as np
import pytest

from stream_psi import storage_format
from stream_psi.drift.result import WindowResult
from stream_psi.storage_format import MissingKeyError
from stream_psi.store import serde
from stream_psi.streaming import state
from stream_psi.streaming.alerts.state import AlertState, WindowAlertState

RECORDS = {
    state.PartitionState: storage_format.PARTITION_RECORD,
    state.DataLossInterval: storage_format.DATA_LOSS_RECORD,
    state.DiscardState: storage_format.DISCARD_RECORD,
    state.WindowState: storage_format.WINDOW_RECORD,
    state.StreamState: storage_format.STREAM_RECORD,
    AlertState: storage_format.ALERT_RECORD,
    WindowAlertState: storage_format.WINDOW_ALERT_RECORD,
    WindowResult: storage_format.RESULT_RECORD,
}


@pytest.mark.parametrize("record_type", RECORDS)
def test_every_field_has_a_stored_key(record_type):
    names = zip(record_type.__struct_fields__, record_type.__struct_encode_fields__, strict=True)
    assert dict(names) == RECORDS[record_type].keys


@pytest.mark.parametrize(
    "path", [("rows",), ("partitions", "0", "cursor"), ("windows", "w", "armed")]
)
def test_state_without_required_key_is_refused(path):
    stream = state.StreamState(
        partitions={0: state.PartitionState(offset=1300)}, windows={"w": state.WindowState()}
    )
    stored = json.loads(serde.serialize_state(stream))
    assert serde.deserialize_state(json.dumps(stored)) == stream
    parent = stored
    for key in path[:-1]:
        parent = parent[key]
    del parent[path[-1]]
    with pytest.raises(MissingKeyError, match=repr(path[-1])):
        serde.deserialize_state(json.dumps(stored))


def test_result_needs_only_required_keys():
    result = WindowResult(row_count=1, counts=np.ones(3), policy_version="v", status=np.zeros(1))
    stored = serde.deserialize(serde.serialize(result))
    del stored["min_psi"]
    assert serde.deserialize_result(serde.serialize(stored)).min_psi is None
    del stored["revision"]
    with pytest.raises(MissingKeyError, match="'revision'"):
        serde.deserialize_result(serde.serialize(stored))


def test_unhashed_setting_keeps_stream_id():
    def compute_id(**settings):
        return storage_format.compute_stream_id("m", "baseline", None, "UTC", settings)

    assert compute_id(topic="t") == compute_id(topic="t", labels={"team": "risk"})
    assert compute_id(topic="t") != compute_id(topic="t", where={"version": "v1"})
