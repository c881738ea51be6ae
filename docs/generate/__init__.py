"""Generates the reference tables of the docs from the code.

The module `NAME.py` has `render()`, whose text fills the generated block of `docs/NAME.md`.
"""

import importlib
import pkgutil
import re
from pathlib import Path

_BLOCK = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end generated -->)", re.DOTALL)


def render_pages() -> dict[Path, str]:
    """Return the up-to-date text of each page that has a generator."""
    pages = {}
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            path = Path(__file__).parents[1] / f"{module.name}.md"
            table = importlib.import_module(f"{__name__}.{module.name}").render()
            before, after = _BLOCK.split(path.read_text())
            pages[path] = f"{before}{table.strip()}\n{after}"
    return pages
