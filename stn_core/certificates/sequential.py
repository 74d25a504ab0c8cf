"""A sequential test of whether the certified radius reaches each of a few target radii."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import (
    ConfidenceBounds,
    Floats,
    compute_anytime_bounds,
    compute_fixed_bounds,
)
from stn_core.certificates.radii import compute_unit_radii
from stn_core.validation import Noise

# The fraction of the failure rate that goes to stopping before n votes.
_EARLY_STOP_FRACTION = 0.1
_FUTILITY_Z_SCORE = 2


@dataclass(frozen=True)
class SequentialRadiusTest:
    """Tests which of `radii` the `bound` certifies, and stops before `n` votes where it can."""

    radii: tuple[float, ...]
    bound: str
    n: int
    confidence: float
    noise: Noise

    def compute_bounds(self, counts: ArrayLike) -> ConfidenceBounds:
        """Apply the any-time rule before `n` votes, and the fixed-n rule at `n`.

        The two rules share the failure rate, so by the union bound the result holds at
        `confidence` under any stopping rule.

        Args:
            counts: The counts where voting stopped, with classes on the last axis.

        Returns:
            The confidence bounds, in the shape of the other axes.
        """
        totals, failure_rate = np.sum(counts, axis=-1), 1 - self.confidence
        c1, c2 = get_top_two_counts(counts)
        early = compute_anytime_bounds(c1, c2, totals, 1 - _EARLY_STOP_FRACTION * failure_rate)
        final = compute_fixed_bounds(c1, c2, totals, 1 - (1 - _EARLY_STOP_FRACTION) * failure_rate)
        return ConfidenceBounds._make(
            np.where(totals == self.n, at_n, before_n)
            for at_n, before_n in zip(final, early, strict=True)
        )

    def should_stop(self, counts: ArrayLike, sigma: ArrayLike) -> NDArray[np.bool_]:
        """Decide whether each radius is either certified or very unlikely to be at `n` votes.

        Stopping for futility can lower the reported accuracy, but never invalidates a radius.

        Args:
            counts: The counts so far, with classes on the last axis.
            sigma: The noise's standard deviation, broadcast against the other axes.

        Returns:
            True where no target radius is still undecided.
        """
        totals, (c1, c2) = np.sum(counts, axis=-1), get_top_two_counts(counts)
        opposing = np.array([totals - c1, c2])
        projected = (opposing - _FUTILITY_Z_SCORE * np.sqrt(opposing)).clip(0) * self.n / totals
        optimistic = compute_fixed_bounds(
            self.n - projected[0], projected[1], self.n, self.confidence
        )
        current = self._compute_radii(self.compute_bounds(counts), sigma)[..., None]
        attainable = self._compute_radii(optimistic, sigma)[..., None]
        return np.asarray(~((current < self.radii) & (attainable >= self.radii)).any(-1))

    def _compute_radii(self, bounds: ConfidenceBounds, sigma: ArrayLike) -> Floats:
        """The radii in pixel units, and −1 where `bounds` abstain."""
        radii = np.multiply(sigma, compute_unit_radii(bounds, self.noise, self.bound))
        return np.where(bounds.certified, radii, -1)
