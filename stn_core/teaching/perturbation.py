"""A baseline attack that uses no information about the model."""

import numpy as np
from numpy.typing import NDArray


def add_random_perturbation(image: NDArray[np.float32], epsilon: float) -> NDArray[np.float32]:
    """Add ±`epsilon` to each value, with signs that are the same on every call.

    Args:
        image: Values in [0, 1].
        epsilon: The ℓ∞ norm of the perturbation.

    Returns:
        The perturbed image, clipped to [0, 1].
    """
    signs = np.random.default_rng(0).choice([-1, 1], image.shape)
    return np.asarray(np.clip(image + epsilon * signs, 0, 1), dtype=np.float32)
