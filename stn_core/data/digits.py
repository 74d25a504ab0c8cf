"""Prepare an image of one digit as MNIST was: light on dark, in a box, centered by mass."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

GrayImage = NDArray[np.float64]

MIN_CONTRAST = 12
_BOX_FRACTION = 20 / 28
_STROKE_FRACTION = 0.125  # MNIST's typical stroke width, relative to the box
_WORKING_SIZE = 512
# Each shift doubles the window of a running minimum or maximum, up to 128 pixels.
_WINDOW_SHIFTS = (1, 2, 4, 8, 16, 32, 64)
_MIN_LINE_CROSSINGS = 8


def prepare_digit(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Extract a digit from a drawing, a scan or a photo.

    Args:
        image: An image of one digit, dark on light or light on dark.
        size: The result's height and width.

    Returns:
        The grayscale pixels. An image of that size with a dark background is returned unchanged.
    """
    gray = image.convert("L")
    if gray.size == (size, size) and np.median(np.asarray(gray)) < 128:
        return np.asarray(gray)
    foreground = extract_foreground(gray)
    if foreground.max() < MIN_CONTRAST:
        return np.zeros((size, size), np.uint8)
    strokes = crop_to_content(select_strokes(foreground / foreground.max()))
    return _center_by_mass(_dilate_strokes(strokes), size)


def extract_foreground(image: Image.Image) -> GrayImage:
    """Measure each pixel's contrast with its local background, regardless of lighting.

    Args:
        image: A grayscale image.

    Returns:
        The contrast in gray levels, resized to 512 pixels on the longer side.
    """
    scale = _WORKING_SIZE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    pixels = np.asarray(image.resize(size))
    gray = pixels.astype(float)
    dark, light = _compute_top_hat(255 - pixels), _compute_top_hat(pixels)
    # Both filters respond to a digit: one to its strokes, and one to the paper between them.
    # Only the strokes differ from the median of their neighborhood.
    step = 16
    median = ndimage.median_filter(gray[::step, ::step], 15, mode="nearest")
    lower, upper = (
        rank_filter(median, 5).repeat(step, 0).repeat(step, 1)[: gray.shape[0], : gray.shape[1]]
        for rank_filter in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    dark_score, light_score = np.minimum([dark, light], [lower - gray, gray - upper]).clip(0) ** 3
    # The prior is dark strokes on a light background, and light strokes on a dark one.
    background = np.median(gray) / 255
    is_dark = dark_score.sum() * background**3 > light_score.sum() * (1 - background) ** 3
    return _suppress_ruled_lines((dark if is_dark else light).astype(float))


def _compute_top_hat(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Subtract the morphological opening. SciPy's filter does the same, but in float64."""
    # Padding widens shadows and table tops at the border, so they are not detected as strokes.
    opened = np.pad(pixels, sum(_WINDOW_SHIFTS), "edge")
    for extremum in (np.minimum, np.maximum):
        for shift in _WINDOW_SHIFTS:
            opened = extremum(opened[shift:], opened[:-shift])
            opened = extremum(opened[:, shift:], opened[:, :-shift])
    return pixels - opened


def _suppress_ruled_lines(foreground: GrayImage) -> GrayImage:
    """Subtract the contrast of ruled or squared paper, measured where its lines meet the edge."""
    border = np.concatenate([foreground[0], foreground[:, -1], foreground[-1], foreground[:, 0]])
    crossings, count = ndimage.label(border > 0.25 * foreground.max())
    if count < _MIN_LINE_CROSSINGS:
        return foreground
    line_contrast = np.median(ndimage.maximum(border, crossings, np.arange(1, count + 1)))
    is_fainter_than_strokes = line_contrast < 0.7 * foreground.max()
    return (foreground - line_contrast).clip(0) if is_fainter_than_strokes else foreground


def select_strokes(foreground: GrayImage) -> GrayImage:
    """Remove specks and page edges from a `foreground` in [0, 1], and stretch its contrast."""
    components, count = ndimage.label(ndimage.maximum_filter(foreground > 0.4, 7))
    mass = np.bincount(components.ravel(), (foreground * (foreground > 0.4)).ravel(), count + 1)
    border = np.concatenate([components[0], components[-1], components[:, 0], components[:, -1]])
    interior_mass = mass.copy()
    interior_mass[border] = 0
    if interior_mass.max() > 0.15 * mass.max():
        mass = interior_mass
    strokes = np.where((mass > 0.1 * mass.max())[components], foreground, 0)
    return np.asarray((strokes / strokes.max() - 0.25) / 0.45).clip(0, 1)


def crop_to_content(strokes: GrayImage) -> GrayImage:
    """Crop `strokes` to the bounding box of its nonzero pixels."""
    rows, columns = np.nonzero(strokes)
    return strokes[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def measure_stroke_width(strokes: GrayImage) -> float:
    """Return the mean width in pixels of the region where `strokes` exceeds 0.5."""
    mask = np.pad(strokes > 0.5, 1)
    # Across a stroke, the mean distance to its edge is a quarter of its width.
    return float(4 * (np.asarray(ndimage.distance_transform_edt(mask))[mask].mean() - 0.5))


def _dilate_strokes(digit: GrayImage) -> GrayImage:
    target_width = _STROKE_FRACTION * max(digit.shape)
    radius = (target_width - measure_stroke_width(digit)) / (1 - _STROKE_FRACTION) / 2
    if radius <= 0.5:
        return digit
    distance = np.asarray(ndimage.distance_transform_edt(~np.pad(digit > 0.5, int(radius) + 3)))
    return crop_to_content(np.clip(radius + 1 - distance, 0, 1))


def _center_by_mass(digit: GrayImage, size: int) -> NDArray[np.uint8]:
    height, width = (
        max(1, round(n * size * _BOX_FRACTION / max(digit.shape))) for n in digit.shape
    )
    resized = Image.fromarray((255 * digit).astype(np.uint8)).resize((width, height))
    row, column = np.nan_to_num(ndimage.center_of_mass(np.asarray(resized) + 1e-9))
    canvas = Image.new("L", (size, size))
    left, top = round(size / 2 - column), round(size / 2 - row)
    canvas.paste(resized, (min(max(left, 0), size - width), min(max(top, 0), size - height)))
    return np.asarray(canvas)
