"""Fault tests: the service as a process, against Apache Kafka and both stores.

The broker is one node and PostgreSQL one server. A truncated log is a shortened segment file, a
full disk is a file size limit, and PostgreSQL's network faults come from a TCP proxy. SQLite has no
reply to drop, so there the commit raises after it has taken effect.
"""

from contextlib import ExitStack, closing

import pytest

from tests.faults.deployment import STORES, Deployment
from tests.faults.traffic import Traffic


@pytest.fixture
def traffic(kafka):
    return Traffic(kafka)


@pytest.fixture
def create_deployment(request, tmp_path):
    with ExitStack() as stack:

        def create_deployment(store, traffic, **options):
            postgres = request.getfixturevalue("postgres") if store == "postgresql" else None
            deployment = Deployment(tmp_path / store, traffic, postgres, **options)
            return stack.enter_context(closing(deployment))

        yield create_deployment


@pytest.fixture(params=STORES)
def store(request):
    return request.param


@pytest.fixture
def deployment(create_deployment, store, traffic):
    return create_deployment(store, traffic)
