"""Every stated limit. docs/limits.md says what happens past each."""

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_MESSAGE_NESTING = 64
MAX_MESSAGE_ROWS = 100_000

MAX_FEATURES = 5_000
MAX_BINS = 120  # A value's bin and whether it is outside the baseline must fit one byte together.
MAX_LEVELS = 20_000
MAX_SEGMENTS = 200
MAX_BASELINE_BYTES = 64 * 2**20

MAX_CONFIG_BYTES = 2**20
MAX_WINDOWS = 20
MAX_PANES = 50_000
MAX_SERIES = 1_000_000

MAX_OPEN_BATCHES = 10_000
MAX_BATCH_REPORTS = 50_000
MAX_BATCH_ID_CHARACTERS = 200

MAX_API_REPORTS = 10_000

MAX_BACKTEST_COUNTS = (
    2**28
)  # 2 GiB. Rows may come in any order, so every period stays open until the table ends.
