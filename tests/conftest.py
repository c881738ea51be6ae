"""Fixtures for the real servers. Each starts on first use, once per pytest process.

A test whose server is not installed is skipped, with installation instructions.
Under REQUIRE_SERVERS=1 every skip is a failure.
"""

import contextlib
import os

import pytest

from tests import servers
from tests.servers import chromium as chromium_server
from tests.servers.alertmanager import Alertmanager
from tests.servers.kafka import Kafka
from tests.servers.postgres import Postgres
from tests.servers.prometheus import Prometheus
from tests.servers.webhook import Webhook

_shared_servers = []


def _share_server(server):
    with server:
        _shared_servers.append(server)
        yield server
        _shared_servers.remove(server)


def pytest_configure(config):
    # The dashboards use Grafana's classic model, which every release can provision from a file.
    config.addinivalue_line("filterwarnings", "ignore:Prefer using dashboardv2:DeprecationWarning")


def _forbid_skip(report):
    if (
        report.skipped
        and not hasattr(report, "wasxfail")
        and os.environ.get("REQUIRE_SERVERS") == "1"
    ):
        report.outcome = "failed"
        report.longrepr = f"REQUIRE_SERVERS=1 allows no skip. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(servers.ServerNotInstalledError):
        report.outcome = "skipped"
        report.longrepr = (
            str(item.path),
            (item.location[1] or 0) + 1,
            f"Skipped: {call.excinfo.value}",
        )
    return _forbid_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


@pytest.fixture(scope="session")
def kafka():
    yield from _share_server(Kafka())


@pytest.fixture(scope="session")
def postgres():
    yield from _share_server(Postgres())


@pytest.fixture(autouse=True)
def _restart_shared_servers():
    """A test that stops a shared server and then fails must not fail the tests after it."""
    yield
    for server in _shared_servers:
        server.start()


@pytest.fixture
def webhook():
    with Webhook() as receiver:
        yield receiver


@pytest.fixture
def alertmanager(webhook):
    with Alertmanager(webhook.url) as server:
        yield server


@pytest.fixture
def start_prometheus():
    """Call with the targets to scrape and, to deliver alerts, the `alertmanager` fixture."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Prometheus(*arguments, **options))


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser."""
    return chromium_server.find_chromium()


@pytest.fixture(scope="module")
def browser():
    """A Playwright `Browser`. Module scope, because its event loop occupies the thread."""
    with chromium_server.browser() as launched:
        yield launched


@pytest.fixture(scope="session")
def flights():
    """The 2013 New York flights as a pandas frame. It is shared: copy it before changing it."""
    from tests.servers.flights import load

    return load()


@pytest.fixture
def free_port():
    """Call for a loopback port."""
    return servers.reserve_port


@pytest.fixture(scope="session")
def wait_until():
    return servers.wait_until
