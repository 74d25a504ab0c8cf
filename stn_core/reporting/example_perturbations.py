"""Perturbations of a given norm, which illustrate the size of a radius. They are not attacks."""

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.floating]


def make_dense_perturbation(image: Image, epsilon: float, order: int) -> tuple[Image, float]:
    """Move every value by the same step, with a random sign.

    Args:
        image: A CHW image in [0, 1].
        epsilon: The perturbation's norm.
        order: The order of the norm, 1 or 2.

    Returns:
        The perturbed image and the step.
    """
    step = epsilon / image.size ** (1 / order)
    perturbation = step * np.random.default_rng(0).choice([-1, 1], image.shape)
    is_in_range = (image + perturbation >= 0) & (image + perturbation <= 1)
    return np.where(is_in_range, image + perturbation, image - perturbation), step


def make_patch_perturbation(image: Image, epsilon: float, order: int) -> tuple[Image, int]:
    """Move as few central pixels as possible toward the far end of [0, 1].

    Args:
        image: A CHW image in [0, 1].
        epsilon: The perturbation's norm.
        order: The order of the norm, 1 or 2.

    Returns:
        The perturbed image and the number of perturbed pixels.
    """
    _, height, width = image.shape
    rows, columns = np.indices((height, width))
    indices = np.hypot(rows - height // 2, columns - width // 2).ravel().argsort(kind="stable")
    max_steps = (np.where(image < 0.5, 1, 0) - image).reshape(len(image), -1)
    costs = (np.abs(max_steps[:, indices]) ** order).sum(0)
    remaining = epsilon**order - (costs.cumsum() - costs)
    fractions = np.empty(len(indices))
    fractions[indices] = np.clip(remaining / costs, 0, 1) ** (1 / order)
    return image + (max_steps * fractions).reshape(image.shape), int((fractions > 0).sum())
