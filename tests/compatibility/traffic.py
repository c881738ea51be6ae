"""The traffic and the monitor behind the files in `release_1/`.

Commit abd5764 wrote those files from these definitions, so neither may change.
"""

import numpy as np

HOUR_MS = 3_600_000
START_MS = 1_700_006_400_000  # 2023-11-15T00:00:00Z
ROWS_PER_HOUR = 300
FIRST_DRIFTED_HOUR = 2
STORED_ROW_COUNT = 4 * ROWS_PER_HOUR + 100  # Every window kind has an open window at this offset.
RESUMED_ROW_COUNT = 6 * ROWS_PER_HOUR + 100
WINDOWS = {
    "hourly": {"every": "1h"},
    "against_previous": {"every": "1h", "against": "previous"},
    "rolling": {"span": "2h", "every": "1h"},
    "lot": {"batch": "lot", "expected_rows": ROWS_PER_HOUR},
    "per_450": {"rows": 450},
}
MONITOR_SETTINGS = {
    "topic": "inferences",
    "windows": WINDOWS,
    "time": {"lateness": "0s", "timezone": "Europe/Oslo"},
    "policy": {"page": 0.3, "features": {"kind": {"mute": True}}},
    "where": {"version": ["v1"]},
}


def get_times_ms(offsets):
    return START_MS + np.asarray(offsets) * (HOUR_MS // ROWS_PER_HOUR)


def make_event(offset):
    hour = offset // ROWS_PER_HOUR
    return {
        "x": offset * 37 % (23 if hour >= FIRST_DRIFTED_HOUR else 101),
        "kind": "abc"[offset % 3],
        "region": ("north", "south")[offset % 2],
        "lot": f"lot {hour}",
        "version": "v1",
    }
