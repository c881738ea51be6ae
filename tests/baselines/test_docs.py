"""The examples in the pages about scoring run as they are written."""

import re
from pathlib import Path

import pytest

from stream_psi import Baseline
from stream_psi.baselines.serde import deserialize_baseline

DOCS = Path(__file__).parents[2] / "docs"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(("page", "block"), [("psi.md", 0), ("python.md", 0), ("python.md", 1)])
def test_python_example_passes(page, block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = read_code_blocks(page, "python")[block]
    assert "assert " in code
    exec(code, {})


def test_example_baseline_loads():
    assert (
        deserialize_baseline(read_code_blocks("baselines.md", "json")[0], "the example").row_count
        == 1000
    )


def test_example_bins_files_agree(tmp_path):
    table = {"age": [20, 30, 50, -9], "home": ["own", "rent", "parents", "own"]}
    baselines = []
    for language in ("yaml", "csv"):
        path = tmp_path / f"bins.{language}"
        path.write_text(read_code_blocks("scorecards.md", language)[0])
        baselines.append(Baseline.fit(table, bins_file=path))
    assert baselines[0] == baselines[1]
    assert baselines[0].features["age"].counts == (1, 1, 1, 1, 0, 0)
