"""Paired inference on the difference of two accuracies that were measured on the same images."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from stn_core.errors import InputError

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class PairedDifference:
    """The first accuracy minus the second, as a fraction of `image_count` images.

    Attributes:
        difference: The point estimate.
        interval: Tango's score interval for the difference, with about 95% coverage.
        p_value: The two-sided exact McNemar test of equal accuracies.
        image_count: The number of paired images.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    image_count: int

    @property
    def is_significant(self) -> bool:
        """Whether the test rejects equal accuracies at the 5% level."""
        return self.p_value <= SIGNIFICANCE_LEVEL


def compare_paired(first_correct: ArrayLike, second_correct: ArrayLike) -> PairedDifference:
    """Compare two methods from their per-image outcomes.

    If the true accuracies are equal, `is_significant` is true with probability at most 5%.

    Args:
        first_correct: One boolean per image: whether the first method succeeds on it.
        second_correct: The same for the second method, on the same images in the same order.

    Returns:
        The difference of the two success rates, with its interval and p-value.
    """
    first, second = np.asarray(first_correct, bool), np.asarray(second_correct, bool)
    if first.shape != second.shape or first.ndim != 1 or not first.size:
        raise InputError(
            "Expected first_correct and second_correct of one non-zero length, "
            f"got shapes {first.shape} and {second.shape}."
        )
    wins, losses, count = int((first & ~second).sum()), int((second & ~first).sum()), len(first)
    return PairedDifference(
        difference=(wins - losses) / count,
        interval=(
            _compute_lower_limit(wins, losses, count),
            -_compute_lower_limit(losses, wins, count),
        ),
        p_value=min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5))),
        image_count=count,
    )


def _compute_lower_limit(wins: int, losses: int, count: int) -> float:
    """Return the smallest difference that the score test does not reject (Tango 1998)."""
    z_score = special.ndtri(1 - SIGNIFICANCE_LEVEL / 2)

    def compute_excess(difference: float) -> float:
        # The maximum-likelihood probability of a loss, given `difference`, solves a quadratic.
        linear = (2 * count - wins + losses) * difference - wins - losses
        discriminant = linear**2 + 8 * count * losses * difference * (1 - difference)
        loss_rate = (math.sqrt(max(discriminant, 0)) - linear) / (4 * count)
        variance = count * (2 * loss_rate + difference * (1 - difference))
        return float(wins - losses - count * difference - z_score * math.sqrt(max(variance, 0)))

    if losses == count:
        return -1.0
    # The variance can be 0 at the estimate, which is then a spurious root: stop just before it.
    return float(optimize.brentq(compute_excess, -1, (wins - losses) / count - 1e-12))
