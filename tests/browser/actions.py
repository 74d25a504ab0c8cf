"""A visitor's actions, and locators for what they see."""

import json
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

import stn_core as stn
from scripts.browser import wait_until_rendered
from stn_core.reporting.headline import format_headline


# During a rerun, an element and its replacement can both exist for a moment.
def get_answer(page):
    return page.locator(".stn-callout[role=status]").first


def get_legend(page):
    return page.locator(".legend").first


def get_parameters(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))


def press_key(page, slider, key, times=1):
    for _ in range(times):
        page.get_by_role("slider", name=slider).press(key)


def click_radio(page, name):
    page.get_by_role("radio", name=name, exact=True).click()


def select_from_list(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def upload_file(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)


def download_file(page, button):
    wait_until_rendered(page)
    with page.expect_download() as download:
        page.get_by_role("button", name=button).first.click()
    return download.value.path().read_text(encoding="utf-8-sig")


def download_certificate(page):
    return json.loads(download_file(page, "Download certificate"))


def assert_certificate_shown(page, model, x, *, seed=0, n=1000, **settings):
    """Assert that Explore shows the any-time certificate of the library's votes, and return it."""
    counts = stn.certify(model, x, seed=seed, n=n, **settings).counts
    certificate = stn.certify_votes(counts, anytime=True, **settings)
    expect(page.get_by_text(f" {n:,} votes at σ = {certificate.sigma:g} in")).to_be_visible()
    expect(get_answer(page)).to_contain_text(format_headline(certificate, model.card.classes))
    return certificate
