"""Noisy calibration inputs. They are fixed, so they are independent of any certified image."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stn_core.models.card import is_high_resolution
from stn_core.paths import PRETRAINED

_MIN_CROP_FRACTION = 0.4


def sample_calibration_inputs(shape: tuple[int, ...], count: int, max_sigma: float) -> Tensor:
    """Sample augmented gallery images under Gaussian noise, from a constant seed.

    Args:
        shape: The shape of one input. If it is not an image's, values are uniform in [0, 1].
        count: The number of inputs.
        max_sigma: The inputs have evenly spaced values of σ from 0 to this.

    Returns:
        A float32 batch, in random order of σ.
    """
    rng = np.random.default_rng(0)
    if len(shape) == 3 and shape[0] in (1, 3):
        collection = "mnist" if shape[0] == 1 else "cifar10"
        collections = ["photos"] if is_high_resolution(shape) else ["photos", collection]
        paths = [p for c in collections for p in sorted((PRETRAINED / "gallery" / c).iterdir())]
        images = [Image.open(path).convert("L" if shape[0] == 1 else "RGB") for path in paths]
        inputs = np.stack(
            [_augment_image(images[i % len(images)], shape, rng) for i in range(count)]
        )
    else:
        inputs = rng.random((count, *shape))
    sigmas = rng.permutation(np.linspace(0, max_sigma, count)).reshape(-1, *[1] * len(shape))
    return torch.from_numpy(inputs + sigmas * rng.standard_normal(inputs.shape)).float()


def _augment_image(
    image: Image.Image, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Take a random crop with permuted channels, as CHW in [0, 1]."""
    channels, height, width = shape
    image_size = np.array(image.size)
    crop_size = image_size * rng.uniform(_MIN_CROP_FRACTION, 1)
    corner = rng.uniform(0, image_size - crop_size)
    crop = image.resize((width, height), box=(*corner, *(corner + crop_size)))
    pixels = np.asarray(crop).reshape(height, width, channels).transpose(2, 0, 1)
    return np.asarray(pixels[rng.permutation(channels)] / 255)
