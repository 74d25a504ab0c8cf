"""A visitor's actions in Chromium. Each returns the milliseconds until the page responds."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import FilePayload, Locator, Page

from scripts.browser import wait_until_rendered
from stn_core.paths import PRETRAINED

_START_TIMER = Path(__file__).with_name("page_latency.js").read_text(encoding="utf-8")


def wait_until_idle(page: Page) -> None:
    """Wait until the script has finished and the browser has had time to draw its charts."""
    wait_until_rendered(page)
    page.wait_for_timeout(400)


def get_slider(page: Page, label: str) -> Locator:
    """Return the first slider whose text contains `label`."""
    return page.get_by_test_id("stSlider").filter(has_text=label).first


def time_drag(slider: Locator, pixels: int, status: str = "") -> float:
    """Drag a slider, and time the response from its release.

    Args:
        slider: The slider's container.
        pixels: The horizontal distance, positive to the right.
        status: The note to wait for, with `{}` for the slider's new value. By default the answer.

    Returns:
        The latency in milliseconds.
    """
    page, thumb = slider.page, slider.get_by_test_id("stSliderThumbValue")
    wait_until_idle(page)
    box = thumb.locator("..").bounding_box()
    assert box
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + pixels, y, steps=3)
    page.wait_for_timeout(100)
    if "{}" in status:
        status = status.format(f"{float(thumb.inner_text()):g}")
    page.evaluate(_START_TIMER, ["pointerup", status])
    page.mouse.up()
    return _get_latency(slider)


def time_click(control: Locator) -> float:
    """Click `control`, and return the milliseconds until the answer."""
    wait_until_idle(control.page)
    control.page.evaluate(_START_TIMER, ["pointerup", ""])
    control.click()
    return _get_latency(control)


def time_upload(page: Page, photo: FilePayload) -> float:
    """Upload `photo`, and return the milliseconds until the first votes are shown."""
    wait_until_idle(page)
    file_input = page.locator("input[type=file]")
    page.evaluate(_START_TIMER, ["change", "Voting at σ"])
    file_input.set_input_files(photo)
    return _get_latency(file_input)


def make_phone_photos() -> list[FilePayload]:
    """Return the gallery's photos at 12 megapixels, with noise for a realistic file size."""
    photos, rng = list[FilePayload](), np.random.default_rng(0)
    for path in sorted((PRETRAINED / "gallery" / "photos").iterdir())[:4]:
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4032, 3024)))
        noisy = (pixels + rng.integers(-6, 7, pixels.shape, np.int16)).clip(0, 255)
        Image.fromarray(noisy.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=92)
        photos.append({"name": path.name, "mimeType": "image/jpeg", "buffer": file.getvalue()})
    return photos


def _get_latency(control: Locator) -> float:
    latency = control.page.evaluate("window.latency")
    if latency is None:
        raise TimeoutError(f"Expected a response to {control} on {control.page.url}, got none.")
    return float(latency)
