"""The photo model in the app, and its download from a loopback stand-in for the hub."""

import re

from playwright.sync_api import expect

from scripts.browser import serve_app, wait_until_rendered
from stn_core.models.card import read_card
from stn_core.models.download import get_verified_backbone_path
from tests.browser.actions import click_radio, get_answer, get_parameters, press_key, upload_file
from tests.hub_server import HubServer
from tests.toys import GALLERY

COFFEE = (GALLERY / "photos" / "photo-coffee.jpg").read_bytes()
# The first use of the model on a machine includes its calibration.
LOADING_TIMEOUT = 300_000


def test_photo_goes_to_the_photo_model_and_stays_with_it(visit_on_laptop):
    page = visit_on_laptop("?source=Upload&n=20")
    upload_file(page, "coffee.jpg", COFFEE)
    expect(page.get_by_text("Done: 20 votes")).to_be_visible(timeout=LOADING_TIMEOUT)
    expect(get_answer(page)).to_contain_text("espresso")
    expect(page.get_by_text("so it went to the Photos model")).to_be_visible()
    expect(page.get_by_role("rowheader", name="others")).to_be_visible()
    expected = get_parameters(page)
    click_radio(page, "Draw")
    expect(get_answer(page)).to_contain_text("Draw one digit")
    click_radio(page, "Upload")
    expect(get_answer(page)).to_contain_text("espresso")
    assert get_parameters(page) == expected

    click_radio(page, "Camera")
    expect(get_answer(page)).to_contain_text("Take a photo")
    page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    assert page.locator("video").evaluate("video => video.videoHeight") == 720
    page.get_by_role("button", name="Take Photo").click()
    expect(page.get_by_text("Your photo, ")).to_be_visible()
    assert get_parameters(page)["seed"] not in ("0", expected["seed"])


def test_download_that_fails_is_cut_or_is_slow_never_blocks_the_app(browser, tmp_path):
    weights = get_verified_backbone_path(read_card("imagenet-stn").base).read_bytes()
    with HubServer(weights, "fail") as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with serve_app(environment=variables) as address, browser.new_page() as page:
            page.goto(f"{address}/?source=Upload&n=20")
            wait_until_rendered(page)
            assert hub.requests == []
            upload_file(page, "coffee.jpg", COFFEE)
            expect(page.get_by_role("alert")).to_contain_text("needs one download")
            expect(page.get_by_text("needs no download, but knows only 10 classes")).to_be_visible()
            page.get_by_role("button", name="Use the CIFAR-10 model").click()
            expect(get_answer(page)).to_contain_text("This looks like a photo, but the CIFAR-10")
            expect(page.get_by_role("alert")).to_have_count(0)

            hub.mode = "interrupt"
            click_radio(page, "Photos")
            expect(page.get_by_role("alert")).to_contain_text("needs one download")
            expect(page.locator(".stn-bars")).to_have_count(0)

            hub.mode = "ok"
            hub.resume.clear()
            hub.requests.clear()
            page.get_by_role("button", name="Try again").click()
            progress = page.get_by_text(re.compile(r"Downloading this model, once: [1-9]\d of"))
            expect(progress).to_be_visible()
            press_key(page, "Noise σ", "ArrowLeft", 5)
            expect(page).to_have_url(re.compile("sigma=0.2&"))
            with browser.new_page() as other_page:
                other_page.goto(f"{address}/?task=mnist&n=10")
                expect(other_page.get_by_text("Done: 10 votes")).to_be_visible()
            expect(progress).to_be_visible()
            hub.resume.set()
            expect(page.get_by_text("Done: 20 votes at σ = 0.2 ")).to_be_visible(
                timeout=LOADING_TIMEOUT
            )
            expect(get_answer(page)).to_contain_text("espresso")
            assert [method for method, path in hub.requests if "/resolve/" in path].count(
                "GET"
            ) == 1
