"""Validate images that are given as arrays, tensors or .npy files."""

import io
import math
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from stn_core.data.base import Pixels, Shape
from stn_core.errors import InputError

NPY_MAGIC = b"\x93NUMPY"
_CHANNEL_COUNTS = (1, 3, 4)
_RANGE_TOLERANCE = 1e-6


def read_npy_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read a .npy file up to its data.

    Args:
        file: The file, at its start.

    Returns:
        The array's shape, whether it is in Fortran order, and its dtype.

    Raises:
        InputError: If the header is not valid.
    """
    try:
        if npy_format.read_magic(file) == (1, 0):
            return npy_format.read_array_header_1_0(file)
        return npy_format.read_array_header_2_0(file)
    except Exception:  # NumPy passes on the errors of `ast` and `tokenize`
        raise InputError("The .npy file's header is damaged.") from None


def decode_npy(content: bytes) -> Pixels:
    """Read a numeric .npy file without unpickling, and without allocating what its header claims.

    Args:
        content: The file's bytes.

    Returns:
        A read-only view of the array.
    """
    file = io.BytesIO(content)
    shape, is_fortran_order, dtype = read_npy_header(file)
    if dtype.kind not in "buif":
        raise InputError(f"Expected a .npy file of numbers, got dtype {dtype}.")
    if min(shape, default=1) < 0 or math.prod(shape) * dtype.itemsize > len(content) - file.tell():
        raise InputError("The .npy file is cut short or damaged.")
    values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if is_fortran_order else "C")


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Check that `shape` is HW, CHW or HWC, with an optional batch dimension of size 1."""
    shape = shape[1:] if len(shape) == 4 and shape[0] == 1 else shape
    has_channels = len(shape) == 3 and (shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS)
    return (has_channels or len(shape) == 2) and min(shape) > 0


def convert_to_pixels(image: Any, expected_shape: Shape | None = None) -> Pixels:
    """Validate an array or tensor and put its channels first.

    Args:
        image: Integers in [0, 255], uint16, or floats in [0, 1], in a layout of `is_image_shape`.
        expected_shape: The model's input shape, which decides between CHW and HWC if both fit.

    Returns:
        A CHW array: uint8 for 8-bit input, otherwise float32 in [0, 1].
    """
    if hasattr(image, "detach"):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    values = np.asarray(image)
    if values.dtype.kind not in "buif":
        raise InputError(
            "Expected the image as a path, bytes, an open file, a PIL image or a numeric array, "
            f"got {type(image).__name__}."
        )
    if not is_image_shape(values.shape):
        raise InputError(
            "Expected one image of shape (height, width), (channels, height, width) or "
            f"(height, width, channels) with 1, 3 or 4 channels, got {values.shape}."
        )
    values = values[0] if values.ndim == 4 else values[None] if values.ndim == 2 else values
    is_channels_last = values.shape[0] not in _CHANNEL_COUNTS or (
        values.shape[2] == 3 and values.shape[0] == 4
    )
    if values.shape != expected_shape and is_channels_last:
        values = values.transpose(2, 0, 1)
    return values if values.dtype == np.uint8 else _convert_dtype(values)


def _convert_dtype(values: Pixels) -> Pixels:
    if values.dtype == np.uint16:
        return values / np.float32(65535)
    low, high = values.min(), values.max()
    if values.dtype.kind in "iu" and low >= 0 and high <= 255:
        return values.astype(np.uint8)
    if not (low >= -_RANGE_TOLERANCE and high <= 1 + _RANGE_TOLERANCE):
        raise InputError(
            "Expected float pixels in [0, 1] or integer pixels in [0, 255], got "
            f"{values.dtype} values from {low:g} to {high:g}. Divide 8-bit values by 255, and "
            "move any normalization from the data's transform into the model."
        )
    return values.astype(np.float32).clip(0, 1)
