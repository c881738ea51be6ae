"""The HTML documents: the status UI, the runbook, the exported file and the stability report."""

from stream_psi.web.pages.html_export import write_html

__all__ = ["write_html"]
