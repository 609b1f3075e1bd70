import re

import pytest
from playwright.sync_api import expect, sync_playwright

from laneway.ops.console import Access, make_console
from laneway.runtime.listening import Address
from tests.support.programs import debian

QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
LOOPBACK = Address("127.0.0.1", 8420)


@pytest.fixture
def browser():
    chromium = debian("chromium", "usr/lib/chromium/chromium")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium.path, env=chromium.env, args=QUIET.split())


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a dialog, a breach of the page's policy, or another host."""
    opened, complaints = browser.new_page(viewport={"width": 1280, "height": 800}), []
    opened.set_default_timeout(120_000)
    opened.on("pageerror", complaints.append)
    opened.on("dialog", complaints.append)
    opened.on("console", lambda it: "Content Security Policy" in it.text and complaints.append(it.text))
    opened.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or complaints.append(it.url))
    yield opened
    opened.context.close()
    assert complaints == []


@pytest.fixture
def client(shop):
    """Makes a client of a console in this process."""
    made = []

    def make(address=LOOPBACK, **access):
        made.append(make_console(shop.config, Access(address, **access)))
        return made[-1].test_client()

    yield make
    for app in made:
        app.extensions["laneway"].sampler.close()


def fields(response):
    """The hidden ones of a page's forms."""
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text))
