"""The Explore page, checked against the library."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import stn_core as stn
from scripts.browser import wait_until_rendered
from stn_core.reporting.messages import format_radius
from stn_ui.gallery import OPENING_IMAGES
from tests.browser.actions import (
    assert_certificate_shown,
    click_radio,
    download_certificate,
    get_answer,
    get_parameters,
    press_key,
    select_from_list,
    upload_file,
)
from tests.toys import GALLERY, encode_image

OPENING_IMAGE = GALLERY / "cifar10" / f"{OPENING_IMAGES['cifar10']}.png"
FROG = GALLERY / "cifar10" / "04-frog.png"
needs_slow_votes = pytest.mark.skipif(
    torch.cuda.is_available(), reason="on CUDA, voting ends before Stop can be pressed"
)
DETECT_BLANK_FRAME = """() => new MutationObserver(() => {
  window.wasBlank ||= [".stn-callout", ".stn-bars"].some((css) => !document.querySelector(css));
}).observe(document.body, {subtree: true, childList: true})"""


def get_seed(page):
    wait_until_rendered(page)
    return int(get_parameters(page)["seed"])


def assert_no_results(page):
    expect(page.locator(".stn-bars, .stn-strip, .stn-chart, .js-plotly-plot")).to_have_count(0)


def test_controls_update_the_certificate_and_survive_back_and_reload(visit, cifar):
    page, first, frog = visit(), stn.read_image(OPENING_IMAGE, cifar), stn.read_image(FROG, cifar)
    assert_certificate_shown(page, cifar, first, sigma=0.25)
    page.get_by_alt_text("04-frog").click()
    assert_certificate_shown(page, cifar, frog, sigma=0.25)
    page.go_back()
    assert_certificate_shown(page, cifar, first, sigma=0.25)
    page.go_forward()
    assert_certificate_shown(page, cifar, frog, sigma=0.25)
    page.evaluate(DETECT_BLANK_FRAME)
    press_key(page, "Noise σ", "ArrowRight", 3)
    assert_certificate_shown(page, cifar, frog, sigma=0.28)
    assert not page.evaluate("window.wasBlank")
    press_key(page, "Votes n", "ArrowRight")
    certificate = assert_certificate_shown(page, cifar, frog, sigma=0.28, n=2000)
    expected = {name: value for name, value in certificate.to_dict().items() if value is not None}
    assert expected.items() <= download_certificate(page).items()
    expect(page.locator(".stn-chart")).to_contain_text(f"α = {certificate.alpha:.2f}")
    fixed_n = format_radius(stn.certify_votes(certificate.counts, sigma=0.28).radii["renyi"])
    expect(page.get_by_text("For comparison only")).to_contain_text(f"would give {fixed_n}.")
    page.go_back()
    assert_certificate_shown(page, cifar, frog, sigma=0.28)
    expect(page.get_by_test_id("stSliderThumbValue")).to_have_text(["0.28", "1,000"])
    page.go_forward()
    page.reload()
    assert_certificate_shown(page, cifar, frog, sigma=0.28, n=2000)


def test_first_screen_fits_a_laptop_and_what_if_views_wait_for_scrolling(visit_on_laptop, cifar):
    page, x = visit_on_laptop(), stn.read_image(OPENING_IMAGE, cifar)
    certificate = assert_certificate_shown(page, cifar, x, sigma=0.25)
    for selector in (".stn-strip", ".stn-bars", ".stn-bars.thick", ".stn-chart"):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)
    for text in ("Noise σ", "Votes n", "More settings"):
        expect(page.get_by_text(text, exact=True)).to_be_in_viewport(ratio=0.99)
    sources = page.locator(".st-key-sources button").all()
    assert len({button.bounding_box()["y"] for button in sources}) == 1
    expect(page.locator(".js-plotly-plot")).to_have_count(0)

    page.locator(".st-key-section_sweep").scroll_into_view_if_needed()
    radii_chart = page.locator(".st-key-sweep_radii .js-plotly-plot")
    expect(radii_chart).to_contain_text("σ = 0.25")
    sigmas, radii = radii_chart.evaluate("chart => ['x', 'y'].map(k => [...chart._fullData[0][k]])")
    assert radii[sigmas.index(0.25)] == certificate.radii["renyi"]
    counts = stn.certify(cifar, x, sigma=0.5, seed=0).counts
    expected = stn.certify_votes(counts, sigma=0.5, anytime=True)
    assert radii[sigmas.index(0.5)] == expected.radii["renyi"]

    comparison = page.locator(".st-key-section_comparison")
    comparison.scroll_into_view_if_needed()
    for option, name in ((None, "cifar10-plain"), ("Gaussian noise", "cifar10-gaussian")):
        if option:
            select_from_list(page, "Second model", option)
        counts = stn.certify(stn.load_model(name), x, sigma=0.25, seed=0).counts
        expect(comparison).to_contain_text(
            f"gets {certificate.counts[certificate.label]:,} votes from the first model and "
            f"{counts[certificate.label]:,} from the second"
        )


def test_phone_shows_the_answer_first_with_the_sliders_and_reacts_to_a_tap(visit_on_phone, cifar):
    page = visit_on_phone()
    expect(get_answer(page)).to_be_in_viewport(ratio=0.99)
    assert get_answer(page).bounding_box()["y"] < page.get_by_text("Task").bounding_box()["y"]
    for selector in (".stn-strip", ".stn-bars.thick"):
        page.locator(selector).first.scroll_into_view_if_needed()
        expect(page.locator(".st-key-layout_sliders")).to_be_in_viewport(ratio=0.99)
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
    for name in ("04-frog", "01-ship"):
        page.get_by_alt_text(name).tap()
        x = stn.read_image(GALLERY / "cifar10" / f"{name}.png", cifar)
        assert_certificate_shown(page, cifar, x, sigma=0.25)
    page.get_by_role("link", name="Learn").tap()
    expect(page).to_have_url(re.compile("/learn.*image=01-ship"))


def test_upload_has_a_fresh_seed_and_is_gone_once_rejected_or_removed(visit, cifar):
    page = visit("?source=Upload&task=mnist&sigma=0.3&seed=0")
    expect(get_answer(page)).to_contain_text("Upload a photo")
    assert_no_results(page)
    content = encode_image(Image.open(FROG).resize((60, 48)), "HEIF")
    x, seeds = stn.read_image(content, cifar), {0}
    upload_file(page, "![x](y).jpg", content)
    expect(page.get_by_text("so it went to the CIFAR-10 model")).to_be_visible()
    seeds.add(seed := get_seed(page))
    assert_certificate_shown(page, cifar, x, sigma=0.3, seed=seed)

    page.get_by_role("link", name="Compare").click()
    expect(page).to_have_url(re.compile("/compare"))
    wait_until_rendered(page)
    page.get_by_role("link", name="Explore").click()
    assert_certificate_shown(page, cifar, x, sigma=0.3, seed=seed)

    upload_file(page, "empty.png", b"nothing")
    expect(page.get_by_role("alert")).to_contain_text("not an image")
    assert_no_results(page)
    floats, file = x.numpy() * np.float32(0.999), io.BytesIO()
    np.save(file, floats)
    upload_file(page, "attacked.npy", file.getvalue())
    expect(page.get_by_text("Your upload")).to_be_visible()
    seeds.add(seed := get_seed(page))
    assert len(seeds) == 3
    assert_certificate_shown(page, cifar, torch.from_numpy(floats), sigma=0.3, seed=seed)
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(get_answer(page)).to_contain_text("Upload a photo")
    assert_no_results(page)


def test_photo_of_a_pen_digit_goes_to_the_digit_model(visit, mnist):
    paper = Image.new("RGB", (900, 700), (228, 222, 210))
    ImageDraw.Draw(paper).line([(200, 150), (420, 140), (290, 500)], (30, 30, 90), 14)
    page, content = visit("?source=Upload&sigma=0.3"), encode_image(paper, "JPEG")
    upload_file(page, "IMG.JPG", content)
    expect(page.get_by_text("so it went to the Digits model")).to_be_visible()
    x = stn.read_image(content, mnist)
    assert assert_certificate_shown(page, mnist, x, sigma=0.3, seed=get_seed(page)).label == 7
    click_radio(page, "CIFAR-10")
    expect(get_answer(page)).to_contain_text("the CIFAR-10 model knows only 10 classes: airplane")


def test_drawing_is_certified_by_the_digit_model_until_it_is_cleared(visit, mnist):
    page = visit("?sigma=0.3")
    click_radio(page, "Draw")
    expect(get_answer(page)).to_contain_text("Draw one digit")
    wait_until_rendered(page)
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 60, box["y"] + 60)
    page.mouse.down()
    for x, y in ((160, 55), (100, 180)):
        page.mouse.move(box["x"] + x, box["y"] + y, steps=4)
    page.mouse.up()
    expect(page.get_by_text("Your drawing")).to_be_visible()
    x = stn.read_image(base64.b64decode(download_certificate(page)["input_png"]), mnist)
    pad = page.locator("canvas").evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    assert torch.equal(x, stn.read_image(base64.b64decode(pad), mnist))
    assert assert_certificate_shown(page, mnist, x, sigma=0.3, seed=get_seed(page)).label == 7
    page.get_by_role("button", name="Clear").click()
    expect(get_answer(page)).to_contain_text("Draw one digit")
    assert_no_results(page)


@needs_slow_votes
def test_stop_gives_the_anytime_certificate_and_a_control_cancels(visit, cifar):
    page, x = visit(), stn.read_image(OPENING_IMAGE, cifar)
    page.set_viewport_size({"width": 1440, "height": 1300})
    expect(page.locator(".js-plotly-plot").first).to_be_visible()
    press_key(page, "Votes n", "End")
    expect(page.get_by_text("Voting at")).to_be_visible()
    expect(
        page.locator(".js-plotly-plot:visible, .st-key-section_sweep .stn-note:visible")
    ).to_have_count(0)
    page.get_by_test_id("stMain").get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped at")).to_be_visible()
    saved = download_certificate(page)
    assert saved["n"] == int(get_parameters(page)["n"]) < 100_000
    assert (
        saved["radii"] == assert_certificate_shown(page, cifar, x, sigma=0.25, n=saved["n"]).radii
    )
    page.get_by_role("button", name="Go on").click()
    expect(page.get_by_text("Voting at")).to_be_visible()
    press_key(page, "Votes n", "Home")
    assert_certificate_shown(page, cifar, x, sigma=0.25, n=10)


@needs_slow_votes
def test_link_to_a_long_run_shows_controls_and_progress_while_it_votes(address, browser):
    with browser.new_page() as page:
        page.goto(f"{address}/?model=cifar10-margin&n=100000")
        expect(page.get_by_role("slider", name="Votes n")).to_be_visible()
        expect(page.get_by_text(re.compile(r"Voting at .* s left"))).to_be_visible()
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_text("Stopped at")).to_be_visible()


def test_link_restores_every_setting(visit, mnist, seven):
    path = "?model=mnist-stn&image=00-7&sigma=1.1&n=300&noise=Laplace&seed=5&confidence=99%25"
    settings = {"sigma": 1.1, "n": 300, "noise": "laplace", "seed": 5, "confidence": 0.99}
    assert_certificate_shown(visit(path), mnist, seven, **settings)
    _, certificate = stn.certify_radius(mnist, seven, 0.6, sigma=0.5, seed=0)
    page = visit("?model=mnist-stn&image=00-7&sigma=0.5&n=100000&radius=0.6")
    expect(get_answer(page)).to_contain_text(re.compile(f"Yes: .* took {certificate.n} votes"))
    page = visit("?model=mnist-stn&image=00-7&n=10&confidence=0.999&sigma=0.01")
    expect(get_answer(page)).to_contain_text(re.compile(r"It takes \d\d unanimous votes"))


def test_invalid_parameters_give_the_defaults_and_a_complete_url(visit, cifar):
    page = visit("?model=../x&sigma=nan&n=-3&image=../../README&seed=inf&source=7&radius=nan")
    assert_certificate_shown(page, cifar, stn.read_image(OPENING_IMAGE, cifar), sigma=0.25)
    expect(page).to_have_url(re.compile("model=cifar10-stn&sigma=0.25&n=1000.*seed=0"))
    page.go_back()
    expect(page).to_have_url("about:blank")


def test_missing_test_set_gives_an_empty_state_and_a_download_button(visit):
    page = visit("?source=Test+set&index=inf")
    expect(page.get_by_role("button", name="Download CIFAR-10")).to_be_visible()
    expect(get_answer(page)).to_contain_text("not on this server yet")
    assert_no_results(page)


def test_experiment_follows_the_visitor_to_other_pages_and_back(visit, mnist):
    page = visit("?model=mnist-stn&image=01-2&sigma=0.5&n=100&confidence=0.99")
    press_key(page, "Noise σ", "ArrowRight")
    x, settings = stn.read_image(GALLERY / "mnist" / "01-2.png", mnist), {"sigma": 0.51, "n": 100}
    assert_certificate_shown(page, mnist, x, confidence=0.99, **settings)
    expected = get_parameters(page)
    for name, path in (("Choose σ", "choose"), ("Compare", "compare"), ("Attack", "attack")):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page).to_have_url(re.compile(f"/{path}"))
        expect(page.locator(".st-key-tab_current")).to_have_text(name)
        assert expected.items() <= get_parameters(page).items()
    expect(page.get_by_text("MNIST test image 1, true class “2”").first).to_be_visible()
    for name in ("Compare", "Choose σ", "Explore"):
        page.go_back()
        expect(page.locator(".st-key-tab_current")).to_have_text(name)
    assert_certificate_shown(page, mnist, x, confidence=0.99, **settings)
