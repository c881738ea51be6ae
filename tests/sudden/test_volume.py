"""The usual range of an hour's row count."""

from zoneinfo import ZoneInfo

import numpy as np
import pytest

from stream_psi.data.timezones import HOUR_MS
from stream_psi.streaming.sudden.volume import check_volume
from tests.sudden.helpers import to_ms


def make_row_counts(days, weekday_count=1000, weekend_count=300):
    return {
        to_ms(day, hour): weekend_count if day % 7 >= 5 else weekday_count
        for day in days
        for hour in range(24)
    }


def get_direction(day, row_count, row_counts, baseline_row_counts=None, max_ratio=2):
    row_counts = row_counts | {to_ms(day, 9): row_count}
    status = check_volume(
        to_ms(day, 9), row_counts, baseline_row_counts or {}, ZoneInfo("UTC"), max_ratio
    )
    return status and status.direction


@pytest.mark.parametrize(
    ("day", "row_count", "direction"),
    [(28, 200, -1), (28, 600, 0), (28, 3000, 1), (33, 300, 0), (33, 900, 1), (33, 60, -1)],
)
def test_weekends_have_own_range(day, row_count, direction):
    assert get_direction(day, row_count, make_row_counts(range(28))) == direction


def test_past_outage_does_not_widen_range():
    assert get_direction(28, 200, make_row_counts(range(28)) | {to_ms(15, 9): 0}) == -1


def test_small_counts_are_noise():
    assert get_direction(28, 1, make_row_counts(range(29), weekday_count=6)) == 0


def make_basket_counts(day_count):
    """Return hours with 15 baskets on average, of 12 rows on average."""
    random = np.random.default_rng(0)
    return {
        hour_ms: int(random.geometric(1 / 12, random.poisson(15)).sum())
        for hour_ms in make_row_counts(range(day_count))
    }


def test_clustered_hours_never_warn():
    row_counts = make_basket_counts(35)
    for hour_ms in range(to_ms(28), to_ms(35), HOUR_MS):
        assert check_volume(hour_ms, row_counts, {}, ZoneInfo("UTC"), 2).direction == 0


def test_lasting_clustered_fall_warns():
    row_counts = make_basket_counts(29) | {to_ms(28, hour): 30 for hour in (7, 8)}
    assert get_direction(28, 30, make_basket_counts(29)) == 0
    assert get_direction(28, 30, row_counts) == -1


def test_policy_sets_ratio():
    assert get_direction(28, 200, make_row_counts(range(28)), max_ratio=10) == 0


@pytest.mark.parametrize(("baseline_count", "direction"), [(1000, -1), (50, None)])
def test_sampled_baseline_is_ignored(baseline_count, direction):
    morning = {to_ms(28, hour): 1000 for hour in range(9)}
    assert get_direction(28, 200, morning, make_row_counts(range(28), baseline_count)) == direction
