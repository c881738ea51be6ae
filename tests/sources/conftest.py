import contextlib

import pytest

from tests.sources.helpers import Replica


@pytest.fixture
def start_replica(tmp_path):
    """Start replicas that share one store."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            contextlib.closing(Replica(tmp_path, **options))
        )


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").create_database()
