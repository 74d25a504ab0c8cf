"""Remake the manual's images and the README's animation: `python -m scripts.screenshots`."""

import io
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page

from scripts.browser import launch_chromium, serve_app, wait_until_rendered

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
PATHS = {
    "choose": "choose",
    "compare": "compare",
    "trades": "compare?view=Against+TRADES",
    "attack": "attack",
    "learn": "learn?lesson=2",
}
# Each frame after the first: a slider, and the fraction of its track at which to click.
ANIMATION_CLICKS = [
    *[("Noise σ", fraction) for fraction in (0.075, 0.025, 0.16, 0.23, 0.33, 0.16)],
    *[("Votes n", fraction) for fraction in (0.125, 0.25, 0.5, 0.75)],
]
ANIMATION_WIDTH, ANIMATION_CROP_HEIGHT, FRAME_MILLISECONDS = 1000, 684, 1100


def capture_page(page: Page) -> Image.Image:
    """Return a screenshot, after the script has finished and the charts are drawn."""
    page.wait_for_timeout(1000)
    wait_until_rendered(page)
    page.locator(".stn-chart, .js-plotly-plot .main-svg").first.wait_for(state="attached")
    page.wait_for_timeout(2000)
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def click_slider(page: Page, label: str, fraction: float) -> None:
    """Click the track of the slider `label`, at `fraction` of its width."""
    slider = page.get_by_test_id("stSlider").filter(has_text=label)
    thumb_box = slider.get_by_test_id("stSliderThumbValue").locator("..").bounding_box()
    box = slider.bounding_box()
    assert box and thumb_box
    page.mouse.click(box["x"] + fraction * box["width"], thumb_box["y"] + thumb_box["height"] / 2)


def record_animation(page: Page, address: str) -> None:
    """Write explore.gif, with one frame for each of `ANIMATION_CLICKS`."""
    page.goto(address)
    frames = [capture_page(page)]
    for label, fraction in ANIMATION_CLICKS:
        click_slider(page, label, fraction)
        frames.append(capture_page(page))
    frames = [frame.crop((0, 0, frame.width, ANIMATION_CROP_HEIGHT)) for frame in frames]
    for frame in frames:
        frame.thumbnail((ANIMATION_WIDTH, ANIMATION_WIDTH), Image.Resampling.LANCZOS)
    # With one palette, each frame stores only the pixels that changed.
    palette = frames[0].quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    path = OUTPUT_DIRECTORY / "explore.gif"
    first.save(path, save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)


def main() -> None:
    with serve_app() as address, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(120_000)
        record_animation(page, address)
        for name, path in PATHS.items():
            page.goto(f"{address}/{path}")
            capture_page(page).save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
