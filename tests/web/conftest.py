import contextlib

import pytest

from tests.web.fixture import PageFixture

PHONE_VIEWPORT = {"width": 375, "height": 740}
DESKTOP_VIEWPORT = {"width": 1400, "height": 900}


@pytest.fixture
def service(tmp_path):
    """A store with the HTTP port in front of it."""
    with PageFixture(tmp_path).serve() as fixture:
        yield fixture


@pytest.fixture
def deployment(tmp_path):
    """A store and its config, with no HTTP port."""
    fixture = PageFixture(tmp_path)
    with contextlib.closing(fixture.store):
        yield fixture


@pytest.fixture(scope="module")
def browser_context(browser):
    with browser.new_context() as context:
        context.set_default_timeout(20_000)
        yield context


@pytest.fixture
def phone(browser_context):
    """A phone-sized tab. A script error, a dialog or a request to another host fails the test."""
    errors = []

    def check_console_message(message):
        if not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:")):
            errors.append(request.url)

    with browser_context.new_page() as page:
        page.set_viewport_size(PHONE_VIEWPORT)
        page.on("console", check_console_message)
        page.on("pageerror", errors.append)
        page.on("request", check_request)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        yield page
    assert not errors


@pytest.fixture
def desktop(phone):
    phone.set_viewport_size(DESKTOP_VIEWPORT)
    return phone
