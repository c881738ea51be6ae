"""What moving an offset back into its log does to the stored leader epoch."""

import pytest

from stream_psi.streaming.offsets import OffsetRange, skip_lost_records
from stream_psi.streaming.state import PartitionState, StreamState


@pytest.mark.parametrize(("next_offset", "expected_epochs"), [(4000, {0: 3}), (5000, {})])
def test_only_an_empty_move_drops_epoch(next_offset, expected_epochs):
    partitions = {0: PartitionState(offset=5000)}
    state = StreamState(topic_id="id", partitions=partitions, leader_epochs={0: 3})
    skip_lost_records(state, "id", 0, OffsetRange(5000, next_offset), 0)
    assert (state.partitions[0].offset, state.leader_epochs) == (next_offset, expected_epochs)
