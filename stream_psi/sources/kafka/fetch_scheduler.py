"""Deciding which partitions one consumer fetches, and from which offset.

Left alone, librdkafka reads a backlog from its first few partitions until they end. The scheduler
divides reading into rounds of about half a second, so that:

- the partitions of a topic advance in proportion to their lag, and so does the watermark;
- each topic has its own budget, so the backlog of one does not delay another;
- where monitors are far apart in one partition, rounds alternate between the foremost monitors and
  those behind them, so a backfill does not delay the others.

Counts never depend on these decisions: a monitor takes records only from its own offset on.
"""

import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from stream_psi import clock
from stream_psi.sources.kafka.consumer import KafkaConsumer, PartitionKey, Position
from stream_psi.sources.kafka.message_batch import MessageBatch

# By topic and assigned partition, the distinct positions of the monitors that can count.
type MonitorPositions = Mapping[str, Mapping[int, Iterable[Position]]]

ROUND_RECORD_COUNT = 128_000
_ROUND_BYTES = 128 * 2**20
# Client and broker spend time on each partition in a request, and a few fill the response.
_MAX_BACKLOG_PARTITIONS = 16
_MIN_ROUND_MS = 100
_MAX_ROUND_MS = 2000
_BACKLOG_POLL_TIMEOUT_S = 0.02
# A partition can have lag and yet give no record: at its end if a transaction is open, and anywhere
# if it has no leader. The round then ends without it, and none waits for it during the backoff.
_STALL_AT_END_TIMEOUT_MS = 500
_STALL_TIMEOUT_MS = 5000
_STALL_BACKOFF_MS = 10_000


@dataclass(slots=True)
class _Turn:
    """One partition's part in a round."""

    position: Position
    target_offset: int
    is_contended: bool = False  # Other monitors wait at another offset.
    rank: int = 0  # How many groups of monitors are ahead.


class FetchScheduler:
    """Pauses, resumes and seeks the partitions of `consumer`.

    Args:
        consumer: The consumer.
        get_positions: Returns where the monitors are. It is called at the start of each round.
        round_record_count: How many records of each topic a round is to read.
    """

    def __init__(
        self,
        consumer: KafkaConsumer,
        get_positions: Callable[[], MonitorPositions],
        round_record_count: int = ROUND_RECORD_COUNT,
    ) -> None:
        self._consumer = consumer
        self._get_positions = get_positions
        self._round_record_count = round_record_count
        self._turns: dict[PartitionKey, _Turn] = {}
        self._unfinished: set[PartitionKey] = set()
        self._throttled: set[PartitionKey] = set()  # To be paused at their target offsets.
        self._waiting: list[PartitionKey] = []  # Paused until a throttled partition finishes.
        self._at_end: set[PartitionKey] = set()
        # By partition and rank: what is left of its share. A fetch can overdraw it.
        self._balances: dict[tuple[PartitionKey, int], int] = {}
        self._stalled_until_ms: dict[PartitionKey, int] = {}
        self._round_index = 0
        self._has_backlog = False
        self._round_start_ms = 0
        self._waited_ms = 0  # In the consumer, since an unfinished partition last advanced.

    def end_round(self) -> None:
        """Start a new round at the next poll, because a monitor's position has changed."""
        self._unfinished.clear()
        self._round_start_ms = 0

    def poll(self, timeout_s: float, message_count: int) -> list[tuple[str, MessageBatch]]:
        """Return the next batches with their topics. Count them all before the next call.

        Args:
            timeout_s: How long to wait for `message_count` messages.
            message_count: How many messages to return, beside those that a pause would discard.
        """
        start_ms = clock.monotonic_ms()
        if not self._unfinished and (
            self._has_backlog or start_ms - self._round_start_ms >= _MIN_ROUND_MS
        ):
            self._start_round()
        if self._has_backlog:
            timeout_s = min(timeout_s, _BACKLOG_POLL_TIMEOUT_S)
        batches = list(self._consumer.poll(timeout_s, message_count).items())
        self._waited_ms += clock.monotonic_ms() - start_ms
        self._record_progress(batches)
        is_at_end = self._unfinished <= self._at_end
        if self._waited_ms > (_STALL_AT_END_TIMEOUT_MS if is_at_end else _STALL_TIMEOUT_MS):
            self._stalled_until_ms |= dict.fromkeys(self._unfinished, start_ms + _STALL_BACKOFF_MS)
            self._unfinished.clear()
        elif batches and start_ms - self._round_start_ms > _MAX_ROUND_MS:
            self._unfinished -= self._throttled
            self._waiting.clear()
        if (self._unfinished or self._waiting) and not self._throttled <= self._unfinished:
            drained_batches = list(self._consumer.drain().items())
            self._record_progress(drained_batches)
            batches += drained_batches
            if self._unfinished or self._waiting:
                finished_keys = self._throttled - self._unfinished
                self._throttled -= finished_keys
                paused_keys = self._consumer.paused | finished_keys
                self._consumer.set_paused(paused_keys - self._activate_waiting_partitions())
        return batches

    def _activate_waiting_partitions(self) -> set[PartitionKey]:
        free_count = _MAX_BACKLOG_PARTITIONS - len(self._throttled)
        keys = set(self._waiting[:free_count])
        del self._waiting[:free_count]
        self._throttled |= keys
        self._unfinished |= keys
        return keys

    def _record_progress(self, batches: list[tuple[str, MessageBatch]]) -> None:
        for topic, batch in batches:
            for partition, offset in batch.next_offsets.items():
                key = (topic, partition)
                is_at_end = partition in batch.finished_partitions
                (self._at_end.add if is_at_end else self._at_end.discard)(key)
                turn = self._turns.get(key)
                if turn is None:
                    continue
                if key in self._throttled:
                    balance = 0 if is_at_end else turn.target_offset - offset
                    self._balances[key, turn.rank] = balance
                if key in self._unfinished:
                    self._waited_ms = 0
                    if is_at_end or offset >= turn.target_offset:
                        self._unfinished.remove(key)

    def _start_round(self) -> None:
        consumer = self._consumer
        budget = min(self._round_record_count, _ROUND_BYTES // consumer.message_bytes + 1)
        self._round_start_ms = clock.monotonic_ms()
        self._round_index += 1
        self._waited_ms = 0
        self._turns = {}
        self._throttled = set()
        paused_keys = set()
        for topic, positions_by_partition in self._get_positions().items():
            merge_distance = budget // max(len(positions_by_partition), 1)
            turns = {}
            for partition, positions in positions_by_partition.items():
                key = (topic, partition)
                if turn := self._choose_turn(key, positions, merge_distance):
                    turns[key] = turn
                else:
                    paused_keys.add(key)
            paused_keys |= self._apply_budget(turns, budget)
            self._turns |= turns
        self._has_backlog = bool(self._throttled)
        for key, turn in self._turns.items():
            self._has_backlog |= turn.is_contended
            # Two seeks with no fetch between them can fail: see `truncation`.
            if key not in paused_keys and turn.position.offset != consumer.offsets[key[0]][key[1]]:
                consumer.seek(key, turn.position)
                self._stalled_until_ms.pop(key, None)
                self._at_end.discard(key)
            if turn.target_offset > turn.position.offset and not self._is_stalled(key):
                self._unfinished.add(key)
        self._waiting = list(self._throttled & self._unfinished)
        random.shuffle(self._waiting)  # No topic or broker always comes last.
        paused_keys.update(self._waiting)
        self._unfinished -= self._throttled
        self._throttled = set()
        consumer.set_paused(paused_keys - self._activate_waiting_partitions())

    def _choose_turn(
        self, key: PartitionKey, positions: Iterable[Position], merge_distance: int
    ) -> _Turn | None:
        """Return where partition `key` is read in this round, or None if no monitor can count."""
        ordered_positions = sorted(positions, reverse=True)
        if not ordered_positions:
            return None
        end_offset = self._consumer.get_high_watermark(key)
        if end_offset is None:
            # The first fetch is at the highest offset, so that it detects any truncation.
            return _Turn(ordered_positions[0], ordered_positions[0].offset)
        # Monitors are read together if that about doubles the lag of the foremost, or less.
        # Otherwise two that are close behind each other in a long backlog would never meet.
        starts: list[Position] = []
        min_offset = 0
        for position in ordered_positions:
            if starts and position.offset >= min_offset:
                starts[-1] = position
            else:
                starts.append(position)
                min_offset = position.offset - abs(end_offset - position.offset) - merge_distance
        is_contended = len(starts) > 1
        rank = 0
        if is_contended and (self._round_index % 2 or starts[0].offset == end_offset):
            rank = 1 + self._round_index // 2 % (len(starts) - 1)
        return _Turn(starts[rank], max(end_offset, starts[rank].offset), is_contended, rank)

    def _apply_budget(self, turns: Mapping[PartitionKey, _Turn], budget: int) -> set[PartitionKey]:
        """Lower the targets of one topic's `turns` to `budget` records. Return those to skip."""
        lags = {key: turn.target_offset - turn.position.offset for key, turn in turns.items()}
        total_lag = sum(lags.values())
        if total_lag <= budget:
            return set()
        min_share = budget // (4 * len(turns)) + 1
        shares = {
            key: max(budget * lag // total_lag, min_share) for key, lag in lags.items() if lag
        }
        # A fetch can exceed a share many times, and a round can end before a partition's turn. The
        # difference is carried over, and shares are granted until the furthest behind has one.
        balances = {key: self._balances.get((key, turns[key].rank), 0) for key in shares}
        grant_count = 1 + min(
            (-balances[key] // shares[key] for key in shares if not self._is_stalled(key)),
            default=0,
        )
        skipped_keys: set[PartitionKey] = set()
        for key, share in shares.items():
            turn = turns[key]
            balance = share if self._is_stalled(key) else balances[key] + grant_count * share
            self._balances[key, turn.rank] = min(balance, lags[key])
            turn.target_offset = turn.position.offset + min(balance, lags[key])
            (self._throttled if balance > 0 else skipped_keys).add(key)
        return skipped_keys

    def _is_stalled(self, key: PartitionKey) -> bool:
        return self._stalled_until_ms.get(key, 0) > self._round_start_ms
