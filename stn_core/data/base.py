"""The data set type that evaluation, training and the app share."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stn_core.models.card import Style

# One CHW image: uint8, or float32 in [0, 1] if its source was floating-point.
Pixels = NDArray[Any]
Shape = tuple[int, int, int]


class LazyLabels:
    """Labels that are read on first access. `np.asarray` reads all of them."""

    def __init__(self, count: int, read_label: Callable[[int], int]) -> None:
        self._labels, self._read_label = np.full(count, -1, np.int64), read_label

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> int:
        if self._labels[index] < 0:
            self._labels[index] = self._read_label(index)
        return int(self._labels[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.int64]:
        return np.array([self[index] for index in range(len(self))], dtype or np.int64)


@dataclass(frozen=True)
class Dataset:
    """Labeled images with random access.

    Attributes:
        name: The name that records store.
        classes: The class names, or () if the source has none.
        style: How the images were prepared.
        labels: Each image's class index.
        pixels: A function from an index to that image, prepared as a model input.
        files: Each image's path relative to its data directory, as valid Unicode, if it has one.
    """

    name: str
    classes: tuple[str, ...]
    style: Style
    labels: NDArray[np.int64] | LazyLabels
    pixels: Callable[[int], Pixels]
    files: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def hash_image(self, index: int) -> str:
        """Compute `hash_pixels` of the image at `index`."""
        return hash_pixels(self.pixels(index))


def hash_pixels(pixels: Pixels) -> str:
    """Compute a digest of a prepared image, which covers its content and its preprocessing.

    Args:
        pixels: The image.

    Returns:
        16 hex digits of the SHA-256 of its shape and float32 values, so that a uint8 image and
        the same image divided by 255 have one digest.
    """
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(scale_to_unit_range(pixels).data)
    return digest.hexdigest()[:16]


def scale_to_unit_range(pixels: Pixels) -> NDArray[np.float32]:
    """Convert uint8 or floating-point pixels to a new contiguous float32 array in [0, 1]."""
    return np.divide(pixels, 255 if pixels.dtype == np.uint8 else 1, dtype=np.float32, order="C")
