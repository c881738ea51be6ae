"""The manual agrees with the code."""

import re

import pytest

from docs.generate import render_pages
from stream_psi import limits
from stream_psi.cli import COMMANDS
from tests.servers.process import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def test_generated_tables_are_current():
    stale = [path.name for path, text in render_pages().items() if path.read_text() != text]
    assert not stale, "run: make docs"


def test_limits_page_matches_code():
    text = (ROOT / "docs/limits.md").read_text()
    rows = re.findall(r"\| ([\d,]+)( MiB)? \| `([A-Z_]+)` \|", text)
    stated = {
        name: int(number.replace(",", "")) * (2**20 if unit else 1) for number, unit, name in rows
    }
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize(
    "page",
    [README, ROOT / "CHANGELOG.md", ROOT / "examples/README.md", *PAGES],
    ids=lambda page: page.name,
)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_readme_names_pages_and_commands():
    readme = README.read_text()
    assert [page.name for page in PAGES if f"docs/{page.name}" not in readme] == []
    assert [command for command in COMMANDS if f"`{command}" not in readme] == []
