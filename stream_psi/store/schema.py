"""The tables, which are the same in SQLite and PostgreSQL. They hold counts, never an event."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

METADATA = MetaData()

store_metadata = Table(
    "stream_psi_about",
    METADATA,
    Column("store_id", Text, primary_key=True),
    Column("schema_version", Integer, nullable=False),
)

# Baselines and policies by content hash, so that an old result keeps those it was scored with.
documents = Table(
    "stream_psi_documents",
    METADATA,
    Column("id", Text, primary_key=True),
    Column("content", Text, nullable=False),
)

streams = Table(
    "stream_psi_streams",
    METADATA,
    Column("id", Text, primary_key=True),
    Column("monitor", Text, nullable=False),
    Column("baseline_id", Text, nullable=False),
    Column("policy_version", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    # When a replica last started or reloaded with this stream.
    Column("claimed_ms", BigInteger, nullable=False),
    # When a worker that has this policy version last wrote.
    Column("tended_ms", BigInteger, nullable=False),
    # `StreamState` as JSON, which includes the offsets.
    Column("state", Text, nullable=False),
    # The `store.retention` of the last activation. NULL in rows of schema version 1.
    Column("retention_ms", BigInteger),
)

# One row for each window of each stream. The other tables refer to its id as `book_id`.
window_stores = Table(
    "stream_psi_books",
    METADATA,
    Column("id", Text, primary_key=True),
    Column("stream_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("alerts", LargeBinary),
)

accumulators = Table(
    "stream_psi_tallies",
    METADATA,
    Column("book_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("first_ms", BigInteger, nullable=False),
    Column("last_ms", BigInteger, nullable=False),
    Column("flags", Integer, nullable=False),
    Column("arrived_ms", BigInteger, nullable=False),
    Column("late", Boolean, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    Column("slice_counts", LargeBinary),
    Index("stream_psi_tallies_by_position", "book_id", "position"),
)

# State of a window that is neither an accumulator nor a result, such as a sliding sum.
window_values = Table(
    "stream_psi_window_values",
    METADATA,
    Column("book_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

results = Table(
    "stream_psi_results",
    METADATA,
    Column("book_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("end_ms", BigInteger, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("stream_psi_results_by_end", "book_id", "end_ms", "position"),
    Index("stream_psi_results_by_position", "book_id", "position"),
)

# The cause of a page. A row is a request while `content` is NULL, and has no lease once answered.
explanations = Table(
    "stream_psi_explanations",
    METADATA,
    Column("book_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("segment", Text, primary_key=True),
    Column("feature", Text, primary_key=True),
    Column("end_ms", BigInteger, nullable=False),
    Column("lease_until_ms", BigInteger),
    Column("content", Text),
    Index("stream_psi_explanations_by_lease", "lease_until_ms"),
)

# The idempotency keys of HTTP requests whose rows are stored.
request_keys = Table(
    "stream_psi_request_keys",
    METADATA,
    Column("monitor", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("stored_ms", BigInteger, nullable=False),
    Index("stream_psi_request_keys_by_time", "monitor", "stored_ms"),
)
