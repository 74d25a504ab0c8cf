"""The exact probability that each confidence rule certifies a tie between two classes."""

from functools import cache

import numpy as np

from stn_core.certificates.confidence_bounds import Floats, Ints, compute_confidence_bounds

CONFIDENCE = 0.95
MAX_VOTE_COUNT = 1000


@cache
def compute_false_certificate_rates(*, anytime: bool, peeking: bool) -> Floats:
    """Compute the probability of a certificate when each vote is a fair coin toss.

    Args:
        anytime: Whether to apply the any-time rule instead of the fixed-n rule.
        peeking: Whether the rule is applied after every vote, stopping at the first certificate,
            instead of once.

    Returns:
        The probability for each n from 1 to `MAX_VOTE_COUNT`, at index n − 1.
    """
    # probabilities[k]: the run has not stopped, and the first class has k votes.
    probabilities, stopped_probability, rates = np.ones(1), 0.0, []
    for n, threshold in enumerate(_find_certifying_counts(anytime), 1):
        probabilities = np.convolve(probabilities, [0.5, 0.5])
        counts = np.arange(n + 1)
        certified = np.maximum(counts, n - counts) >= threshold
        rates.append(stopped_probability + probabilities[certified].sum())
        if peeking:
            stopped_probability, probabilities[certified] = rates[-1], 0
    return np.array(rates)


def _find_certifying_counts(anytime: bool) -> Ints:
    """Bisect for the smallest top count that certifies at each n. It is n + 1 if none does."""
    n = np.arange(1, MAX_VOTE_COUNT + 1)
    low, high = n // 2, n + 1
    while (high - low > 1).any():
        middle = np.minimum((low + high + 1) // 2, n)
        bounds = compute_confidence_bounds(middle, n - middle, n, CONFIDENCE, anytime=anytime)
        low = np.where(bounds.certified, low, middle)
        high = np.where(bounds.certified, middle, high)
    return high
