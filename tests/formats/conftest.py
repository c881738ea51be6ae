import pytest

from tests.formats.registry_server import RegistryServer


@pytest.fixture
def registry():
    with RegistryServer() as server:
        yield server
