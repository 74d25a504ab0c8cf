"""Convert images to a model's input, and model inputs to PNG."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from stn_core.data.arrays import NPY_MAGIC, convert_to_pixels, decode_npy
from stn_core.data.base import Pixels, Shape, scale_to_unit_range
from stn_core.data.decode import check_file_size, convert_for_display, decode_image, read_bytes
from stn_core.errors import InputError
from stn_core.models.card import Card, ResizeConfig, Style

if TYPE_CHECKING:
    from torch import Tensor, nn

Source: TypeAlias = "str | os.PathLike[str] | bytes | BinaryIO | Image.Image | Pixels | Tensor"

_MIN_DECODED_SIZE = 512
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def read_image(
    source: Source, model: "nn.Module | None" = None, *, shape: Shape | None = None
) -> "Tensor":
    """Prepare an image as a model's input.

    A photo is resized and center-cropped as the model's card says, and a digit is prepared as
    MNIST was. An image that is already a model input is returned unchanged, floats included.

    Args:
        source: An image or .npy file (a path, bytes or an open file), a PIL image, or an array
            or tensor in HW, CHW or HWC layout, of uint8 or of floats in [0, 1].
        model: A model from `load_model`.
        shape: (channels, height, width), for a model without a card.

    Returns:
        A float32 CHW tensor in [0, 1].
    """
    card = getattr(model, "card", None)
    if shape is not None:
        check_input_shape(shape)
        return to_input_tensor(read_pixels(source, (shape[0], shape[1], shape[2]), "photo"))
    if not isinstance(card, Card):
        raise InputError("shape is required for a model that has no card: shape=(3, 224, 224).")
    return to_input_tensor(read_model_pixels(source, card))


def check_input_shape(shape: Shape) -> None:
    """Raise InputError unless `shape` is (1 or 3 channels, height, width)."""
    if len(shape) != 3 or shape[0] not in (1, 3) or min(shape) < 1:
        raise InputError(f"shape must be (1 or 3 channels, height, width), got {shape}.")


def read_model_pixels(source: Source, card: Card) -> Pixels:
    """Call `read_pixels` with the input shape and preprocessing on `card`."""
    return read_pixels(source, card.input_shape, card.style, card.resize)


def read_pixels(
    source: Source, shape: Shape, style: Style, resize: ResizeConfig | None = None
) -> Pixels:
    """Prepare an image as a NumPy array, without importing torch.

    Args:
        source: As for `read_image`.
        shape: The result's shape.
        style: Whether to prepare the image as a digit or as a photo.
        resize: How to resize a photo. None takes the largest center crop.

    Returns:
        A CHW array: float32 in [0, 1] if `source` is a float array, otherwise uint8.
    """
    channels, height, width = shape
    image = open_image(source, max(_MIN_DECODED_SIZE, 2 * width), shape)
    if isinstance(image, np.ndarray):
        if image.shape == shape:
            return image
        if style == "photo" and image.dtype != np.uint8 and len(image) != 4:
            return _resize_float_pixels(image, shape, resize)
        image = convert_for_display(to_pil_image(image), max(_MIN_DECODED_SIZE, 2 * width))
    if style == "digit":
        from stn_core.data.digits import prepare_digit

        return prepare_digit(image, width)[None]
    resized = _resize_and_crop(
        image.convert("L" if channels == 1 else "RGB"), width, height, resize
    )
    return np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)


def open_image(source: Source, min_size: int, shape: Shape | None = None) -> Image.Image | Pixels:
    """Decode any kind of source.

    Args:
        source: As for `read_image`.
        min_size: A larger image may be downscaled, to no less than this on either side.
        shape: The expected shape of an array, if it is known.

    Returns:
        A CHW array for an array or a .npy file, otherwise an upright RGB image.
    """
    if isinstance(source, Image.Image):
        return convert_for_display(ImageOps.exif_transpose(source), min_size)
    content: Any = source
    if isinstance(source, str | os.PathLike):
        content = read_bytes(Path(source))
    elif hasattr(source, "read"):
        content = source.read()
    if not isinstance(content, bytes):
        return convert_to_pixels(content, shape)
    check_file_size(content)
    if content.startswith(NPY_MAGIC):
        return convert_to_pixels(decode_npy(content), shape)
    return decode_image(content, min_size)


def _resize_and_crop(
    image: Image.Image, width: int, height: int, resize: ResizeConfig | None
) -> Image.Image:
    if resize is None or image.size == (width, height):
        return ImageOps.fit(image, (width, height))
    # The rounding is that of torchvision's Resize and CenterCrop, which timm also uses.
    full_width, full_height = (int(size / resize.crop_fraction + 1e-6) for size in (width, height))
    if resize.keep_aspect_ratio and image.width * full_height > image.height * full_width:
        full_width = full_height * image.width // image.height
    elif resize.keep_aspect_ratio:
        full_height = full_width * image.height // image.width
    left, top = round((full_width - width) / 2), round((full_height - height) / 2)
    resample = Image.Resampling[resize.interpolation.upper()]
    if min(left, top) < 0:
        resized = image.resize((full_width, full_height), resample)
        return resized.crop((left, top, left + width, top + height))
    # Resampling only the crop bounds the memory for any aspect ratio.
    box = (
        left * image.width / full_width,
        top * image.height / full_height,
        (left + width) * image.width / full_width,
        (top + height) * image.height / full_height,
    )
    return image.resize((width, height), resample, box)


def _resize_float_pixels(pixels: Pixels, shape: Shape, resize: ResizeConfig | None) -> Pixels:
    channels, height, width = shape
    if len(pixels) > channels:
        pixels = np.tensordot(_LUMA_WEIGHTS, pixels, 1)[None]
    planes = [_resize_and_crop(Image.fromarray(plane), width, height, resize) for plane in pixels]
    return np.broadcast_to([np.asarray(plane) for plane in planes], shape).clip(0, 1)


def to_input_tensor(pixels: Pixels) -> "Tensor":
    """Convert uint8 or float pixels to a new float32 tensor in [0, 1]."""
    import torch

    return torch.from_numpy(scale_to_unit_range(pixels))


def to_pil_image(image: ArrayLike) -> Image.Image:
    """Convert a CHW image to an 8-bit PIL image: uint8 unchanged, floats clipped to [0, 1]."""
    values = np.asarray(image)
    if values.dtype != np.uint8:
        values = (values.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(values[0] if len(values) == 1 else values.transpose(1, 2, 0))


def to_png(image: ArrayLike) -> bytes:
    """Encode a CHW image as a PNG: uint8 unchanged, floats clipped to [0, 1]."""
    file = io.BytesIO()
    to_pil_image(image).save(file, "PNG")
    return file.getvalue()


def quantize_to_8_bits(image: "Tensor") -> "Tensor":
    """Round an image in [0, 1] to the values that it would have after a PNG round trip."""
    return (image * 255).round() / 255
