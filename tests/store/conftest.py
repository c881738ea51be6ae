from contextlib import closing

import pytest

from stream_psi.store.state_store import StateStore


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.db'}"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def store(url):
    with closing(StateStore(url)) as opened:
        yield opened
