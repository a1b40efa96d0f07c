import pytest
from browser.harness import launch
from playwright.sync_api import expect, sync_playwright


# Not for the whole session: Playwright keeps an event loop running, which would disturb other tests.
@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = launch(playwright)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    with chromium.new_context(viewport={"width": 1300, "height": 1100}) as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        yield context.new_page()
