import pytest

from tests.calibration.helpers import BacktestFixture


@pytest.fixture
def cli(tmp_path, capsys):
    return BacktestFixture(tmp_path, capsys)
