"""The system's Chromium, headless, driven by Playwright."""

import contextlib

from tests.servers.process import find_program

_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def find_chromium():
    return find_program(
        "chromium", "chromium-browser", "google-chrome", hint="apt-get install chromium"
    )


@contextlib.contextmanager
def browser():
    """A Playwright `Browser`."""
    from playwright.sync_api import sync_playwright

    path = find_chromium()
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as launched,
    ):
        yield launched
