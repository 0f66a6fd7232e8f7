"""A headless Chromium for the tests of prediff's pages."""

import shutil

import pytest

SCREENS = {
    "desktop": {"viewport": {"width": 1440, "height": 900}},
    "tablet": {"viewport": {"width": 820, "height": 1180}, "has_touch": True},
    "phone": {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True},
}


@pytest.fixture(scope="module")
def browser():
    """One for each module, since Playwright's event loop would disturb other tests."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """`open_page(path, screen)` gives a Playwright page, which is offline.

    The test fails if the page raises a script error or asks for anything from the network.
    """
    contexts, faults = [], []

    def check(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            faults.append(f"asked for {request.url}")

    def open_page(path, screen="desktop"):
        contexts.append(browser.new_context(offline=True, **SCREENS[screen]))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", check)
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
