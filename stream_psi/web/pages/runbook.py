"""The runbook as HTML. Alerts link to its headings."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

from markupsafe import Markup
lazy from markdown_it import MarkdownIt

from stream_psi.web.pages.render import render_template

# The build copies docs/runbook.md into the wheel. A source checkout has only the original.
_PACKAGED_PATH = Path(__file__).with_name("runbook.md")
_CHECKOUT_PATH = Path(__file__).parents[3] / "docs/runbook.md"


@cache
def render_runbook() -> bytes:
    path = _PACKAGED_PATH if _PACKAGED_PATH.exists() else _CHECKOUT_PATH
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = markdown.parse(path.read_text(encoding="utf-8"))
    for token, next_token in pairwise(tokens):
        if token.type == "heading_open":
            anchor = re.sub(r"[^\w -]", "", next_token.content.lower()).replace(" ", "-")
            token.attrSet("id", anchor)
    html = markdown.renderer.render(tokens, markdown.options, {})
    return render_template("runbook.html", html=Markup(html))
