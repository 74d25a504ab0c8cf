"""The Learn page in a browser: exercises, history and touch."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from scripts.browser import wait_until_rendered
from tests.browser.actions import get_answer, press_key

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}


def open_lesson(page, number):
    page.get_by_role("radio", name=re.compile(f"^{number}")).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{number}. ")
    wait_until_rendered(page)


@pytest.mark.parametrize(
    ("lesson", "slider", "key", "before", "after"),
    [
        (1, "Size of the change", "Home", "Fooled", "Not fooled"),
        (2, "Noise σ", "End", "The purple line is", "erased"),
        (3, "Shift", "End", "cannot flip", "2.5σ might flip"),
        (4, "Leader's share", "End", "With 90%", "PixelDP 0.57σ"),
        (5, "Votes n", "End", "3.7% if you peek", "1,000 unanimous votes certify 2.64σ, or 2.42σ"),
        (6, "ℓ₂ radius", "Home", "at radius 0.25:", "at radius 0:"),
        (7, "Noise σ", "End", "σ = 0.25", "σ = 1.5"),
    ],
)
def test_exercise_works_from_the_default_state_and_back_undoes_it(
    visit, lesson, slider, key, before, after
):
    page = visit(f"learn?lesson={lesson}")
    expect(get_answer(page)).to_contain_text(before)
    press_key(page, slider, key)
    expect(get_answer(page)).to_contain_text(after)
    page.go_back()
    expect(get_answer(page)).to_contain_text(before)


def test_figure_follows_a_drag_which_adds_one_history_entry(visit):
    page = visit("learn?lesson=2&x=nan&y=inf")
    slider = page.get_by_role("slider", name="Noise σ")
    box = slider.bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 0.24 * box["width"], y)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], y, steps=10)
    expect(get_answer(page)).to_contain_text("erased")  # before the release
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"map_sigma=0\.5"))
    page.go_back()
    expect(slider).to_have_attribute("aria-valuetext", "0.15")
    expect(get_answer(page)).to_contain_text("The purple line is")


def test_runner_up_slider_shows_the_value_in_use(visit):
    page = visit("learn?lesson=3&p2=0.3&p1=0.6")
    press_key(page, "p₁", "End")
    expect(get_answer(page)).to_contain_text("p₁ = 99% and p₂ = 1%")
    expect(page.get_by_role("slider", name="p₂")).to_have_attribute("aria-valuetext", "1%")


def test_lessons_follow_the_experiment(visit):
    page = visit("learn?model=mnist-gaussian&image=01-2&sigma=0.4")
    expect(page.get_by_text("MNIST test image 1, true class “2”")).to_be_visible()
    page.get_by_role("button", name="Another image").click()
    expect(page.get_by_text("MNIST test image 2, true class “1”")).to_be_visible()
    open_lesson(page, 7)
    expect(get_answer(page)).to_contain_text("σ = 0.4")
    page.get_by_role("link", name="Now read a real certificate").click()
    expect(page).not_to_have_url(re.compile("learn"))
    parameters = parse_qs(urlsplit(page.url).query)
    assert [parameters[name] for name in ("model", "image", "sigma")] == [
        ["mnist-gaussian"],
        ["02-1"],
        ["0.4"],
    ]


def test_phone_shows_each_slider_with_its_figure_and_next_scrolls_to_the_top(address, browser):
    with browser.new_page(**PHONE) as page:
        page.goto(f"{address}/learn")
        for number in range(1, 8):
            expect(page.get_by_role("heading", name=f"{number}. ")).to_be_in_viewport()
            wait_until_rendered(page)
            get_answer(page).evaluate("element => element.scrollIntoView()")
            figure = page.locator(".st-key-lesson_figure").locator(".js-plotly-plot, img").first
            expect(figure).to_be_in_viewport(ratio=0.99)
            expect(page.locator(".st-key-lesson_sliders")).to_be_in_viewport(ratio=0.99)
            if number < 7:
                page.get_by_role("button", name="Next: ").tap()
        page.go_back()
        expect(page.get_by_role("heading", name="6. ")).to_be_in_viewport()


def test_each_tap_moves_the_point_at_once(address, browser):
    with browser.new_page(**PHONE) as page:
        page.goto(f"{address}/learn?lesson=2")
        for fraction, pattern in ((0.25, r"^-0\.(49|5|51)$"), (0.75, r"^0\.(49|5|51)$")):
            wait_until_rendered(page)
            plot_area = page.locator(".nsewdrag")
            plot_area.evaluate("element => element.scrollIntoView({block: 'center'})")
            box = plot_area.bounding_box()
            page.touchscreen.tap(box["x"] + fraction * box["width"], box["y"] + box["height"] / 2)
            slider = page.get_by_role("slider", name="Point x")
            expect(slider).to_have_attribute("aria-valuetext", re.compile(pattern))
