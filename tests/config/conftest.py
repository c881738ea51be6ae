import os

import pytest

from stream_psi.config import load_config
from tests.config.helpers import MONITORS


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write config.yaml and load it, with each keyword as a STREAM_PSI_ variable."""
    for name in [name for name in os.environ if name.startswith("STREAM_PSI_")]:
        monkeypatch.delenv(name)

    def load_text(text=MONITORS, **variables):
        (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        with monkeypatch.context() as environment:
            for name, value in variables.items():
                environment.setenv(f"STREAM_PSI_{name}", value)
            return load_config(tmp_path / "config.yaml")

    return load_text
