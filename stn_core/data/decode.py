"""Decode an image file as a viewer displays it: upright, opaque, 8-bit sRGB."""

import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from stn_core.errors import InputError

MAX_MEGABYTES = 50
MAX_MEGAPIXELS = 120
# The WebP decoder holds four RGBA copies of the image.
MAX_WEBP_MEGAPIXELS = 60
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "BMP", "GIF", "PPM")
SUFFIXES = "jpg jpeg jfif mpo png heic heif avif webp tif tiff bmp gif ppm pgm".split()

# Mode conversions copy, so they run on strips of about this many pixels.
_STRIP_PIXELS = 2**21
# Larger images are decoded one at a time, which bounds memory for any number of callers. A thread
# does that better than a lock, since malloc keeps freed memory in a separate arena per thread.
_MAX_CONCURRENT_PIXELS = 2**20

pillow_heif.register_heif_opener()


def read_bytes(path: Path) -> bytes:
    """Read a file, or only enough of it to show that it exceeds `MAX_MEGABYTES`."""
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size or 2**31, MAX_MEGABYTES * 10**6) + 1)
    except OSError as error:
        raise InputError(f"The file cannot be opened: {error.strerror}.") from None


def check_file_size(content: bytes) -> None:
    """Raise InputError if `content` is empty or exceeds `MAX_MEGABYTES`."""
    if not content:
        raise InputError("The file is empty.")
    if len(content) > MAX_MEGABYTES * 10**6:
        raise InputError(f"The file is over the limit of {MAX_MEGABYTES} MB.")


def decode_image(content: bytes, min_size: int) -> Image.Image:
    """Decode an image, detecting its format from its content.

    Args:
        content: The file's bytes.
        min_size: A larger image is downscaled, to no less than this on either side.

    Returns:
        An upright RGB image.
    """
    check_file_size(content)
    limit = MAX_WEBP_MEGAPIXELS if content[8:12] == b"WEBP" else MAX_MEGAPIXELS
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > limit * 10**6:
            raise Image.DecompressionBombError
        image.draft(None, (min_size, min_size))
        if image.width * image.height <= _MAX_CONCURRENT_PIXELS:
            return _load_image(image, min_size)
        return _get_decoder(os.getpid()).submit(_load_image, image, min_size).result()
    except Image.DecompressionBombError:
        raise InputError(f"The image is over the limit of {limit} megapixels.") from None
    except UnidentifiedImageError:
        raise InputError(
            "The file is not an image, or its start is damaged. "
            "Use JPEG, PNG, HEIC, AVIF, WebP, TIFF, BMP, GIF or .npy."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        raise InputError("The image is cut short or damaged.") from None


@cache
def _get_decoder(_process_id: int) -> ThreadPoolExecutor:
    """Each process has its own, since a forked DataLoader worker inherits no threads."""
    return ThreadPoolExecutor(1, "stn-decode")


def _load_image(image: Image.Image, min_size: int) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image.load()
        # Rotating after downscaling avoids a copy at full size.
        reduced = convert_for_display(image, min_size)
        tag = ExifTags.Base.Orientation
        if (orientation := image.getexif().get(tag, 1)) != 1:
            reduced.getexif()[tag] = orientation
            ImageOps.exif_transpose(reduced, in_place=True)
        return reduced
    finally:
        image.close()  # frees the pixels now, even if a traceback refers to the image


def convert_for_display(image: Image.Image, min_size: int) -> Image.Image:
    """Convert an image of any mode and color profile to opaque 8-bit sRGB.

    Args:
        image: The image, which is not modified.
        min_size: A larger image is downscaled, to no less than this on either side.

    Returns:
        A new RGB image.
    """
    factor = max(1, min(image.size) // min_size)
    if image.mode in ("L", "CMYK", "RGB") and not image.has_transparency_data:
        reduced = image.reduce(factor)
    else:
        reduced = _reduce_in_strips(image, factor)
    if reduced.mode == "RGBA":
        reduced = _composite_on_background(reduced)
    return _convert_to_srgb(reduced, image.info.get("icc_profile"))


def _reduce_in_strips(image: Image.Image, factor: int) -> Image.Image:
    """Convert to L, RGB or RGBA and downscale by `factor`, with no copy at full size."""
    row_count = factor * max(1, _STRIP_PIXELS // (image.width * factor))
    boxes = [
        (0, top, image.width, min(top + row_count, image.height))
        for top in range(0, image.height, row_count)
    ]
    white_level = 65535 if image.mode.startswith("I") else None
    if image.mode == "F":
        is_unit_range = not any((np.asarray(image.crop(box)) > 1).any() for box in boxes)
        white_level = 1 if is_unit_range else 255
    mode = "L" if white_level else "RGBA" if image.has_transparency_data else "RGB"
    reduced = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    for box in boxes:
        strip = image.crop(box)
        if white_level:
            values = np.nan_to_num(np.asarray(strip, np.float32) * 255 / white_level, copy=False)
            strip = Image.fromarray(values.clip(0, 255).round().astype(np.uint8))
        reduced.paste(strip.convert(mode).reduce(factor), (0, box[1] // factor))
    return reduced


def _composite_on_background(image: Image.Image) -> Image.Image:
    """Composite on white, or on black if the opaque pixels are too light to show on white."""
    gray, alpha = np.asarray(image.convert("LA")).transpose(2, 0, 1)
    opaque = gray[alpha > alpha.max() // 2]
    is_light = opaque.size > 0 and np.percentile(opaque, 2) > 170
    background = Image.new("RGBA", image.size, "black" if is_light else "white")
    return Image.alpha_composite(background, image).convert("RGB")


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and image.mode != "L":
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source):
                target = ImageCms.createProfile("sRGB")
                return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
        except (OSError, ImageCms.PyCMSError):
            pass  # viewers also ignore a profile that is invalid or does not match the mode
    return image.convert("RGB")
