"""The Attack page in both modes, and Compare's views of the recorded attacks."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import stn_core as stn
from scripts.browser import wait_until_rendered
from stn_core.evaluation.attack_records import load_attack_records
from stn_core.reporting.attack_messages import format_attack_result
from stn_core.reporting.messages import format_radius
from tests.browser.actions import download_file, get_answer, get_legend, press_key, upload_file
from tests.toys import GALLERY

SEVEN = "model=mnist-stn&image=00-7"


def download_array(page, index=-1):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the result").nth(index).click()
    return np.load(download.value.path())


def get_canvas_point(page, x, y):
    box = page.get_by_role("img", name="The image to paint on").bounding_box()
    return {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}


def get_edit_distance(page):
    return float(page.get_by_role("meter").get_attribute("aria-valuenow"))


def wait_for_predictions(page):
    expect(page.locator(".painter .results")).to_have_attribute("aria-busy", "false")
    wait_until_rendered(page)


def test_page_shows_and_saves_the_attack_of_the_library(visit, mnist, seven):
    page = visit(f"attack?{SEVEN}&l2_digit=5&steps=6")
    expected = stn.attack(mnist, seven, 7, sigma=0.7, epsilon=5, steps=6, n=1000, seed=0)
    expect(get_answer(page)).to_contain_text("Undefended is fooled")
    text = format_attack_result(expected, 7, "l2", mnist.card.classes)
    expect(page.get_by_text(text).last).to_be_visible()
    for defense in ("STN", "TRADES"):
        bar = page.get_by_role("row", name=f"Attack on {defense}")
        assert 0 < float(bar.locator("td").last.inner_text()) <= 5
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    assert np.array_equal(download_array(page), expected.image)


def test_long_attack_can_be_stopped(visit):
    page = visit(f"attack?{SEVEN}&steps=1&sigma=0.05&n=100")
    page.get_by_text("More settings").click()
    press_key(page, "Steps", "End")
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.get_by_test_id("stMain").get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped before the end")).to_be_visible()
    expect(page.get_by_role("button", name="Go on")).to_be_visible()


def test_upload_and_settings_are_handed_over_from_explore(visit, cifar):
    page = visit("?model=cifar10-stn&source=Upload&sigma=0.12&n=100")
    path = GALLERY / "cifar10" / "01-ship.png"
    upload_file(page, "ship.png", path.read_bytes())
    expect(get_answer(page)).to_contain_text("ship")
    wait_until_rendered(page)
    page.get_by_role("link", name="Attack", exact=True).click()
    expect(page.get_by_role("heading", name="STN at σ = 0.12")).to_be_visible()
    page.get_by_role("radio", name="By hand").click()
    wait_for_predictions(page)
    # The upload's own seed is in the URL, so the certificate is the one that Explore showed.
    x, seed = stn.read_image(path, cifar), int(re.search(r"seed=(\d+)", page.url)[1])
    counts = stn.certify(cifar, x, sigma=0.12, n=100, seed=seed).counts
    radius = stn.certify_votes(counts, sigma=0.12, anytime=True).radius
    expect(get_answer(page)).to_contain_text(f"smaller than {format_radius(radius)} in ℓ₂")
    assert np.array_equal(download_array(page), x)
    page.go_back()
    expect(page.get_by_role("heading", name="STN at σ = 0.12")).to_be_visible()


def test_meter_follows_a_stroke_and_undo_and_clear_revert_it(visit, seven):
    page = visit(f"attack?{SEVEN}&attacker=hand")
    page.mouse.move(**get_canvas_point(page, 0.1, 0.1))
    page.mouse.down()
    dab_distance = get_edit_distance(page)
    page.mouse.move(**get_canvas_point(page, 0.9, 0.1), steps=4)
    stroke_distance = get_edit_distance(page)
    assert 0 < dab_distance < stroke_distance
    page.mouse.up()
    wait_for_predictions(page)
    perturbation = download_array(page) - seven.numpy()
    assert np.linalg.norm(perturbation) == pytest.approx(stroke_distance, rel=1e-3)
    assert perturbation[0, 2, 14] > 0
    assert not perturbation[0, 6:].any()
    page.get_by_role("button", name="Clear").click()
    assert get_edit_distance(page) == 0
    page.get_by_role("button", name="Undo").click()
    assert get_edit_distance(page) == stroke_distance
    page.get_by_role("button", name="Undo").click()
    assert get_edit_distance(page) == 0
    expect(page.locator(".summary")).to_contain_text("Paint on the image")


def test_attack_brush_fools_the_smoothed_classifier_only_outside_the_radius(visit):
    page = visit(f"attack?{SEVEN}&attacker=hand")
    page.get_by_role("radio", name="Attack on Smoothed").check()
    page.get_by_role("slider", name="Strength").press("End")
    for _ in range(2):
        page.get_by_role("button", name="Paint everywhere").click()
    expect(page.locator(".summary")).to_contain_text("You fooled the smoothed classifier")
    expect(page.locator(".zone")).to_have_text("outside the radius")
    page.get_by_role("checkbox", name="Fade my edit").check()
    expect(page.locator(".zone")).to_have_text("inside the radius")
    expect(page.locator(".summary")).to_contain_text("the smoothed answer is still “7”")
    # The edit outlives a change of σ, and is faded to the new radius.
    faded_distance = get_edit_distance(page)
    press_key(page, "Noise σ", "Home")
    expect(page.locator(".radius")).to_contain_text("certified: 0.02")
    assert 0 < get_edit_distance(page) < faded_distance / 10
    page.locator("[class*=st-key-gallery] button").nth(1).click()
    expect(get_answer(page)).to_contain_text("“2”")
    expect(page.locator(".distance")).to_have_text("0")


def test_phone_shows_the_answer_first_and_paints_by_touch(address, browser):
    with browser.new_page(viewport={"width": 390, "height": 844}, has_touch=True) as page:
        page.goto(f"{address}/attack?{SEVEN}&attacker=hand")
        wait_for_predictions(page)
        session = page.context.new_cdp_session(page)
        start, end = get_canvas_point(page, 0.1, 0.9), get_canvas_point(page, 0.1, 0.1)
        for kind, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        expect(page.locator(".summary")).to_contain_text("the radius")
        assert get_edit_distance(page) > 1
        assert get_canvas_point(page, 0.1, 0.9) == start  # the stroke did not scroll the page
        predictions = page.locator(".predictions").bounding_box()
        slider_top = page.locator(".st-key-layout_sliders").bounding_box()["y"]
        assert get_answer(page).bounding_box()["y"] < predictions["y"]
        assert predictions["y"] + predictions["height"] < slider_top < 844
        assert page.get_by_role("radio", name="Digits").bounding_box()["y"] > predictions["y"]


def test_compare_shows_the_recorded_attacks(visit):
    page = visit("compare?task=cifar10&view=Against+TRADES&black_box=true")
    for curve in ("TRADES, black-box", "STN at σ = 0.39, certified"):
        expect(get_legend(page)).to_contain_text(curve)
    page.get_by_role("radio", name="Digits").click()
    expect(get_legend(page)).to_contain_text("STN at σ = 0.7")
    page.get_by_role("radio", name="ℓ∞").click()
    expect(get_legend(page)).to_contain_text("Published: TRADES")
    press_key(page, "Attack size", "ArrowLeft")
    accuracy = load_attack_records("mnist-trades")[0].get_curve("linf", "white").compute_accuracy()
    for _ in range(2):
        expect(get_answer(page)).to_contain_text("ℓ∞ attacks of size 0.2,")
        expect(get_answer(page)).to_contain_text(f"TRADES keeps {accuracy[3]:.1%}")
        page.reload()
    page.get_by_role("radio", name="Attacks by σ").click()
    expect(get_answer(page)).to_contain_text("σ = 0 keeps")
    assert "σ = 1,0.5," in download_file(page, "Download CSV")
    page.get_by_role("radio", name="Photos").click()
    expect(get_answer(page)).to_contain_text("No attacks across a test set are recorded")
