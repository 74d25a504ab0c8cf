"""Radii within which the smoothed classifier cannot change, from p1 > p2 > 0.

Radii are in units of σ, the noise's standard deviation. Each `compute_*_radius` function takes
arrays `p1`, a lower bound on the top vote probability, and `p2`, an upper bound on every other.
To add a bound, write one such function and list it in `BOUNDS` and `BOUND_NAMES`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from stn_core.certificates.confidence_bounds import ConfidenceBounds, Floats
from stn_core.validation import Noise

_LAPLACE_SCALE = np.sqrt(0.5)
_MAX_ALPHA = 3.0
_MAX_FINE_SEARCH_SIZE = 50


def compute_renyi_radius_at_order(p1: ArrayLike, p2: ArrayLike, alpha: ArrayLike) -> Floats:
    """Compute the ℓ2 radius of Theorem 2 of Li et al. at one Rényi order.

    Args:
        p1: A lower bound on the top vote probability.
        p2: An upper bound on every other vote probability.
        alpha: The order, at least 1. The value 1 stands for the limit from above.

    Returns:
        The radius in units of σ. It is valid at every `alpha`.
    """
    p1, p2, alpha = np.asarray(p1), np.asarray(p2), np.asarray(alpha)
    half_log_odds, beta = np.log(p1 / p2) / 2, np.maximum(alpha - 1, 1e-100)
    # The paper's power mean M is (p1 + p2)/2 · exp(−log_ratio). This form loses no digits when
    # p1 is near p2 or α is near 1.
    log_ratio = _compute_log_cosh(half_log_odds) + _compute_log_cosh(beta * half_log_odds) / beta
    total = np.minimum(p1 + p2, 1)
    gap = -total * np.expm1(-log_ratio)
    log_small_gap = np.log1p(-np.minimum(gap, 0.5))
    log_large_gap = np.log(1 - total + total * np.exp(-log_ratio))
    return np.asarray(np.sqrt(-2 / alpha * np.where(gap < 0.5, log_small_gap, log_large_gap)))


def optimize_renyi_order(p1: Floats, p2: Floats) -> tuple[Floats, Floats]:
    """Return the Rényi ℓ2 radius at the best order α, and that α."""
    max_alpha = np.full(p1.shape, _MAX_ALPHA)
    return _maximize_unimodal(
        lambda alpha: compute_renyi_radius_at_order(p1, p2, alpha), np.ones(p1.shape), max_alpha
    )


def compute_renyi_radius(p1: Floats, p2: Floats) -> Floats:
    """Return the ℓ2 radius of Theorem 2 of Li et al., at the best order α."""
    return optimize_renyi_order(p1, p2)[0]


def compute_pixeldp_radius(p1: Floats, p2: Floats) -> Floats:
    """Return Lecuyer et al.'s ℓ2 radius, at the best privacy budget ε ≤ 1."""

    def compute_radius_at(epsilon: Floats) -> Floats:
        delta = (p1 - np.exp(2 * epsilon) * p2) / (1 + np.exp(epsilon))
        return np.where(delta > 0, epsilon / np.sqrt(2 * np.log(1.25 / delta.clip(1e-300))), 0)

    return _maximize_unimodal(
        compute_radius_at, np.zeros(p1.shape), np.minimum(np.log(p1 / p2) / 2, 1)
    )[0]


def compute_cohen_radius(p1: Floats, p2: Floats) -> Floats:
    """Return Cohen et al.'s ℓ2 radius. No bound from p1 and p2 alone can be larger."""
    return np.asarray((special.ndtri(p1) - special.ndtri(p2)) / 2)


def compute_laplace_renyi_radius(p1: Floats, p2: Floats) -> Floats:
    """Return the ℓ1 radius of Theorem 3 of Li et al."""
    return np.asarray(-_LAPLACE_SCALE * np.log1p(p2 - p1))


def compute_laplace_pixeldp_radius(p1: Floats, p2: Floats) -> Floats:
    """Return Lecuyer et al.'s ℓ1 radius."""
    return np.asarray(_LAPLACE_SCALE / 2 * np.log(p1 / p2))


BOUNDS: dict[Noise, dict[str, Callable[[Floats, Floats], Floats]]] = {
    "gaussian": {
        "renyi": compute_renyi_radius,
        "pixeldp": compute_pixeldp_radius,
        "cohen": compute_cohen_radius,
    },
    "laplace": {"renyi": compute_laplace_renyi_radius, "pixeldp": compute_laplace_pixeldp_radius},
}
BOUND_NAMES = {"renyi": "Rényi", "pixeldp": "PixelDP", "cohen": "Cohen"}
# Where one bound is never below the others, "best" needs only that one.
_DOMINANT_BOUNDS: dict[Noise, list[str]] = {"gaussian": ["cohen"]}


def compute_unit_radii(bounds: ConfidenceBounds, noise: Noise, bound: str = "best") -> Floats:
    """Compute radii from confidence bounds. All bounds hold together, so "best" is valid too.

    Args:
        bounds: The confidence bounds on p1 and p2.
        noise: The noise distribution.
        bound: A key of `BOUNDS[noise]`, or "best" for the largest radius.

    Returns:
        The radii in units of σ, and 0 where `bounds` abstain.
    """
    names = _DOMINANT_BOUNDS.get(noise, BOUNDS[noise]) if bound == "best" else [bound]
    p1, p2 = (np.asarray(p)[bounds.certified] for p in (bounds.p1_lower, bounds.p2_upper))
    radii: Floats = np.zeros(np.shape(bounds.certified))
    radii[bounds.certified] = np.max([BOUNDS[noise][name](p1, p2) for name in names], axis=0)
    return radii


def convert_linf_radius(epsilon: float, dimension: int, noise: Noise = "gaussian") -> float:
    """Compute the smallest radius, in the norm that `noise` certifies, that covers an ℓ∞ ball.

    Args:
        epsilon: The radius of the ℓ∞ ball.
        dimension: The number of values in one image.
        noise: "gaussian" for ℓ2, or "laplace" for ℓ1.

    Returns:
        The radius, in the units of `epsilon`.
    """
    return float(epsilon * (np.sqrt(dimension) if noise == "gaussian" else dimension))


def _compute_log_cosh(x: Floats) -> Floats:
    return np.asarray(np.log1p(2 * np.sinh(x / 2) ** 2))


def _maximize_unimodal(
    function: Callable[[Floats], Floats], low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    """The maximum and the argmax of unimodal functions on [`low`, `high`], by grid refinement.

    Every grid point gives a valid radius, so the search can only err low. For a large array a
    coarser search, within 1e-6 of the maximum, does a quarter of the work.
    """
    interval_count, round_count = (64, 3) if low.size <= _MAX_FINE_SEARCH_SIZE else (8, 6)
    steps = np.linspace(0, 1, interval_count + 1).reshape(-1, *[1] * low.ndim)
    for _ in range(round_count):
        grid = low + steps * (high - low)
        values = function(grid)
        # A maximum can be flat to within processor-dependent rounding: take the midpoint.
        is_max = values >= values.max(0) * (1 - 1e-14)
        first, last = is_max.argmax(0), interval_count - is_max[::-1].argmax(0)
        indices = np.clip([first - 1, (first + last) // 2, last + 1], 0, interval_count)
        low, argmax, high = np.take_along_axis(grid, indices, 0)
    return values.max(0), argmax
