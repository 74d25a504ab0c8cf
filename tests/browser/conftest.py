"""One server and one Chromium for all browser tests."""

import pytest
from playwright.sync_api import expect

from scripts.browser import launch_chromium, serve_app, wait_until_rendered

expect.set_options(timeout=90_000)


@pytest.fixture(scope="package")
def address(tmp_path_factory):
    with serve_app(environment={"STN_DATA_DIR": str(tmp_path_factory.mktemp("no-data"))}) as url:
        yield url


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as chromium:
        yield chromium


def provide_visit(address, page):
    """Yield a function that opens a path. Then assert no external request and no exception."""
    # Without a GPU, Streamlit's loading animation takes a third of a page load's processor time.
    page.emulate_media(reduced_motion="reduce")
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def open_path(path=""):
        page.goto(f"{address}/{path}")
        wait_until_rendered(page)
        return page

    yield open_path
    assert [url for url in requests if not url.startswith((address, "data:", "blob:"))] == []
    expect(page.get_by_test_id("stException")).to_have_count(0)
    page.close()


@pytest.fixture
def visit(address, browser):
    # A taller viewport would reach Explore's what-if views, which take seconds of votes.
    yield from provide_visit(address, browser.new_page(viewport={"width": 1440, "height": 800}))


@pytest.fixture
def visit_on_laptop(address, browser):
    page = browser.new_page(viewport={"width": 1366, "height": 650}, permissions=["camera"])
    yield from provide_visit(address, page)


@pytest.fixture
def visit_on_phone(address, browser):
    page = browser.new_page(viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
    yield from provide_visit(address, page)
