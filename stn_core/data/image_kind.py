"""Detect from its pixels which kind of model an image suits."""

from typing import Literal

import numpy as np
from PIL import Image, ImageFilter

from stn_core.data.images import Source, open_image, to_pil_image
from stn_core.models.card import is_high_resolution

ImageKind = Literal["digit", "thumbnail", "photo"]

_WORKING_SIZE = 512
_MNIST_SIZE = (28, 28)
# Limits for the strokes. Lengths and widths are relative to the longer side of their bounding box.
_MAX_ASPECT_RATIO = 1.7
_MIN_LENGTH, _MAX_LENGTH = 0.85, 5.0
_MAX_PEN_WIDTH, _MAX_WIDTH = 0.06, 0.22
_MAX_COMPONENTS = 5
_MAX_CONTRAST_VARIATION = 0.14
# Limits for the textured fraction of the background. A thick stroke is more like an object's
# silhouette than a pen stroke is, so it needs a plainer background.
_MAX_PEN_TEXTURE, _MAX_TEXTURE = 0.3, 0.06


def detect_image_kind(source: Source) -> ImageKind:
    """Classify an image by a heuristic, as a default that the user can override.

    Args:
        source: As for `read_image`.

    Returns:
        "digit" for a few strokes of uniform contrast on a plain background, otherwise
        "thumbnail" if the image is at most 64 pixels on each side, otherwise "photo".
    """
    opened = open_image(source, _WORKING_SIZE)
    image = to_pil_image(opened) if isinstance(opened, np.ndarray) else opened
    if is_high_resolution([max(image.size)]):
        return "digit" if _is_handwriting(image.convert("L")) else "photo"
    is_grayscale = np.ptp(np.asarray(image.convert("RGB")), axis=2).max() == 0
    if is_grayscale and (image.size == _MNIST_SIZE or _is_handwriting(image.convert("L"))):
        return "digit"
    return "thumbnail"


def _is_handwriting(image: Image.Image) -> bool:
    from scipy import ndimage

    from stn_core.data import digits

    foreground = digits.extract_foreground(image)
    if (contrast := foreground.max()) < digits.MIN_CONTRAST:
        return False
    strokes = digits.select_strokes(foreground / contrast)
    cropped, mask = digits.crop_to_content(strokes), strokes > 0.5
    width, box_size = digits.measure_stroke_width(cropped), max(cropped.shape)
    if not (
        cropped.shape[1] < _MAX_ASPECT_RATIO * cropped.shape[0]
        and _MIN_LENGTH < mask.sum() / width / box_size < _MAX_LENGTH
        and width < _MAX_WIDTH * box_size
        and ndimage.label(ndimage.maximum_filter(mask, 5))[1] <= _MAX_COMPONENTS
    ):
        return False
    interior = foreground[ndimage.binary_erosion(mask, iterations=max(1, int(width / 4)))]
    if interior.size and interior.std() > _MAX_CONTRAST_VARIATION * interior.mean():
        return False
    # The median filter removes ruled lines and sensor noise.
    smoothed = image.resize(mask.shape[::-1]).reduce(4).filter(ImageFilter.MedianFilter(3))
    detail = np.asarray(smoothed, float) - np.asarray(smoothed.filter(ImageFilter.BoxBlur(4)))
    background = np.abs(detail)[~ndimage.maximum_filter(strokes[::4, ::4] > 0, 13)]
    max_texture = _MAX_PEN_TEXTURE if width < _MAX_PEN_WIDTH * box_size else _MAX_TEXTURE
    return bool((background > 0.04 * contrast).sum() < max_texture * background.size)
