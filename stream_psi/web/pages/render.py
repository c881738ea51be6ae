"""Renders templates. Values are escaped, and only the bundled script and style sheets may run."""

import base64
import hashlib
import re
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stream_psi.drift import formatting

_PACKAGE = "stream_psi.web.pages"
# In dependency order: they are concatenated into one module.
_SCRIPT_NAMES = ("dom", "source", "plot", "heatmap", "charts", "detail", "explorer", "main")
# Control characters are invisible, and a bidirectional override reverses the text after it.
_INVISIBLE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _read_assets(*paths: str) -> Markup:
    return Markup("".join(files(_PACKAGE).joinpath(path).read_text("utf-8") for path in paths))


def _compute_source_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _escape_invisible(value: object) -> object:
    if type(value) is not str:  # Markup is a subclass, and is trusted.
        return value
    return _INVISIBLE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], value)


def _build_url(**parameters: str | int | None) -> str:
    """Return a bare query string, which stays valid under any prefix that a proxy adds."""
    return "?" + urlencode({name: value for name, value in parameters.items() if value is not None})


_SCRIPT = _read_assets(*(f"scripts/{name}.js" for name in _SCRIPT_NAMES))
_STYLE = _read_assets("styles/base.css", "styles/explorer.css")
_REPORT_STYLE = _read_assets("styles/report.css")
_SECURITY_POLICY = (
    f"default-src 'none'; script-src {_compute_source_hash(_SCRIPT)}; "
    f"style-src {_compute_source_hash(_STYLE)} {_compute_source_hash(_REPORT_STYLE)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
)
SECURITY_HEADERS = frozendict(
    {
        "Content-Security-Policy": f"{_SECURITY_POLICY}; frame-ancestors 'none'",
        "Referrer-Policy": "no-referrer",
    }
)

_ENVIRONMENT = Environment(
    loader=PackageLoader(_PACKAGE),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_escape_invisible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals |= {
    "script": _SCRIPT,
    "style": _STYLE,
    "report_style": _REPORT_STYLE,
    "security_policy": _SECURITY_POLICY,
    "build_url": _build_url,
}
_ENVIRONMENT.filters |= {
    function.__name__: function
    for function in (
        formatting.format_age,
        formatting.format_date,
        formatting.format_integer,
        formatting.format_percent,
        formatting.format_psi,
        formatting.format_time,
        formatting.pluralize,
    )
}


def render_template(name: str, **values: object) -> bytes:
    return _ENVIRONMENT.get_template(name).render(values).encode()
