import pytest

from tests.features.embeddings import load_embeddings


@pytest.fixture(scope="session")
def embeddings():
    return load_embeddings()
