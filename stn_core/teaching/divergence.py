"""The two sides of the Rényi certificate. Positions and shifts are in units of σ."""

import numpy as np
from numpy.typing import ArrayLike

from stn_core.certificates.confidence_bounds import Floats
from stn_core.certificates.radii import compute_renyi_radius_at_order


def compute_noise_density(x: ArrayLike, shift: float) -> Floats:
    """Compute the density of N(`shift`, 1).

    Args:
        x: Positions.
        shift: The mean.

    Returns:
        The density at each of `x`.
    """
    return np.asarray(np.exp(-((np.asarray(x) - shift) ** 2) / 2) / np.sqrt(2 * np.pi))


def compute_gaussian_divergence(alpha: ArrayLike, shift: ArrayLike) -> Floats:
    """Compute the Rényi divergence between two unit Gaussians.

    Args:
        alpha: The Rényi order.
        shift: The distance between their means.

    Returns:
        The divergence in nats, in the broadcast shape of the arguments.
    """
    return np.asarray(np.asarray(alpha) * np.square(shift) / 2)


def compute_min_flip_divergence(p1: float, p2: float, alpha: ArrayLike) -> Floats:
    """Compute the lower bound of Lemma 1 of Li et al.

    Args:
        p1: The largest vote probability.
        p2: The second largest vote probability.
        alpha: The Rényi order, at least 1.

    Returns:
        The smallest divergence, in nats, of any vote distribution with another top class.
    """
    return compute_gaussian_divergence(alpha, compute_renyi_radius_at_order(p1, p2, alpha))
