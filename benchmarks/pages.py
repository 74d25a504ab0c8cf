"""Latency of the pages in Chromium. Versions alternate, so that both see the same machine load.

Set STN_BASELINE to compare with a release; see benchmarks/releases.py.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, Page, ViewportSize

import stn_core as stn
from benchmarks import page_actions as actions
from benchmarks.releases import BASELINE, CURRENT, list_checkouts, serve_checkout
from scripts.browser import launch_chromium
from scripts.markdown import print_table
from stn_core.paths import PRETRAINED

VIEWPORT = ViewportSize(width=1440, height=900)
START_UP_ROUNDS, SLIDER_ROUNDS = 3, 15
OPENING_IMAGES = {"cifar10-stn": "00-cat", "mnist-stn": "00-7"}
# Milliseconds, by measure and then by version.
Latencies = dict[str, dict[str, list[float]]]


def time_start_up(browser: Browser, root: Path) -> float:
    """Return the milliseconds from `stn app` to the first certificate in an open browser."""
    with browser.new_page(viewport=VIEWPORT) as page:
        start_time = time.perf_counter()
        with serve_checkout(root) as address:
            page.goto(address, timeout=120_000)
            page.wait_for_function(
                "document.body.textContent.includes('Done: 1,000 votes')", timeout=120_000
            )
            return 1000 * (time.perf_counter() - start_time)


def time_explore(pages: dict[str, Page], addresses: dict[str, str], latencies: Latencies) -> None:
    """Add the latencies of Explore's controls and of uploads to `latencies`, for each version."""

    def open_pages(query: str) -> None:
        for version, page in pages.items():
            page.goto(f"{addresses[version]}/?{query}")
            actions.wait_until_idle(page)

    def record_latency(measure: str, action: Callable[[Page], float]) -> None:
        for version, page in pages.items():
            latencies[measure][version].append(action(page))
            actions.wait_until_idle(page)

    def drag_slider(label: str, pixels: int, status: str, page: Page) -> float:
        return actions.time_drag(actions.get_slider(page, label), pixels, status)

    def select_confidence(option: str, page: Page) -> float:
        page.get_by_role("combobox", name="Confidence").click()
        return actions.time_click(page.get_by_role("option", name=option, exact=True))

    for model, image in OPENING_IMAGES.items():
        open_pages(f"model={model}&image={image}&sigma=0.25")
        for _ in range(SLIDER_ROUNDS):
            action = partial(drag_slider, "Noise σ", 12, "Done: 1,000 votes at σ = {} ")
            record_latency(f"{model}: releasing σ to the certificate, n = 1,000", action)
    for _ in range(3):
        record_latency("Explore: lowering n", partial(drag_slider, "Votes n", -20, ""))
    for page in pages.values():
        page.get_by_text("More settings").click()
    for option in ("99%", "99.9%", "90%"):
        record_latency("Explore: changing the confidence", partial(select_confidence, option))

    open_pages("model=imagenet-stn&source=Upload&n=100")
    for index, photo in enumerate(actions.make_phone_photos()):
        measure = f"12-megapixel upload to its first votes: {'later' if index else 'first'}"
        record_latency(measure, partial(actions.time_upload, photo=photo))


def time_every_control(page: Page, url: str) -> dict[str, float]:
    """Return the latency of each visible slider, option and switch at `url`, by its label."""
    page.goto(url)
    actions.wait_until_idle(page)
    main, latencies = page.get_by_test_id("stMain"), {}
    main.get_by_text("More settings").click()
    actions.wait_until_idle(page)
    options = main.get_by_role("radio", checked=False).or_(main.get_by_test_id("stCheckbox"))
    for controls in (main.get_by_test_id("stSlider"), options):
        for control in controls.filter(visible=True).all():
            label = control.inner_text().split("\n")[0]
            if control.get_attribute("data-testid") == "stSlider":
                slider = control.get_by_role("slider")
                is_at_end = slider.input_value() == slider.get_attribute("max")
                # A budget starts at its maximum. One step down can leave the answer unchanged,
                # and the timer would then wait for the charts.
                latencies[label] = actions.time_drag(control, -250 if is_at_end else 90)
            else:
                latencies[label] = actions.time_click(control.locator("p").or_(control).last)
            actions.wait_until_idle(page)
            page.go_back()
            page.wait_for_timeout(200)
            actions.wait_until_idle(page)
    return latencies


def format_row(measure: str, by_version: dict[str, list[float]]) -> list[str]:
    """Return a table row with each version's median and maximum, and the ratio of the medians."""
    medians = {version: statistics.median(values) for version, values in by_version.items()}
    cells = [f"{medians[name]:,.0f} ({max(values):,.0f})" for name, values in by_version.items()]
    ratio = [f"{medians[CURRENT] / medians[BASELINE]:.0%}"] if BASELINE in medians else []
    return [measure, *cells, *ratio]


def main() -> None:
    # Compiling for int8 happens once per machine, so it is not part of any measure.
    for name in (*OPENING_IMAGES, "imagenet-stn"):
        model = stn.load_model(name)
        image = stn.read_image(PRETRAINED / "gallery" / "photos" / "photo-cat.jpg", model)
        stn.certify(model, image, sigma=0.25, n=1)

    checkouts = list_checkouts()
    latencies: Latencies = defaultdict(lambda: defaultdict(list))
    with launch_chromium() as browser, ExitStack() as servers:
        for _ in range(START_UP_ROUNDS):
            for version, root in checkouts.items():
                latency = time_start_up(browser, root)
                latencies["`stn app` to the first certificate"][version].append(latency)
        addresses = {
            version: servers.enter_context(serve_checkout(root))
            for version, root in checkouts.items()
        }
        pages = {version: browser.new_page(viewport=VIEWPORT) for version in checkouts}
        for page in pages.values():
            page.set_default_timeout(120_000)
        time_explore(pages, addresses, latencies)
        header = ["Measure", *checkouts, *["Ratio"] * (BASELINE in checkouts)]
        rows = [format_row(*item) for item in latencies.items()]
        print_table("Milliseconds in Chromium, on the same cores: median (maximum).", header, rows)

        rows = []
        for title, path in (("Choose σ", "choose"), ("Compare", "compare")):
            by_label = time_every_control(pages[CURRENT], f"{addresses[CURRENT]}/{path}")
            row = format_row(f"{title}, {len(by_label)} controls", {CURRENT: [*by_label.values()]})
            rows.append([*row, max(by_label, key=by_label.__getitem__)])
        header = ["Page", "Median (maximum)", "Slowest control"]
        print_table("Milliseconds from a control to its answer.", header, rows)
