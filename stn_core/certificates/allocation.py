"""How many votes each image gets, chosen from a pilot sample that is then discarded.

The pilot votes are independent of the counted votes. So, given the pilot, the vote count is a
constant, and the fixed-n rule holds at its full confidence whatever this module chooses.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import Floats, Ints

# The smallest n at which a pilot saves more votes than it takes.
_MIN_ADAPTIVE_N = 300
_PILOT_STEP = 25
_VOTE_STEP = 100
# The expected radius, in units of σ, that an image may lose against n votes. Above
# `_TOLERANCE_N` it shrinks as 1/√n, like the confidence bounds.
_RADIUS_TOLERANCE = 0.04
_TOLERANCE_N = 10_000
# The normal quantile of one Clopper-Pearson bound at 99.9% confidence.
_BOUND_Z_SCORE = 3.4
# An image counts as misclassified if its label trails by this many standard deviations.
_INCORRECT_Z_SCORE = 2.0
# An image with a higher top fraction gets all n votes.
_UNANIMOUS_FRACTION = 0.995


def get_pilot_size(n: int) -> int:
    """Return the number of pilot votes for a budget of `n`: about 1%, or 0 if `n` is small."""
    return 0 if n < _MIN_ADAPTIVE_N else _PILOT_STEP * math.ceil(n / (100 * _PILOT_STEP))


def allocate_votes(pilot_counts: ArrayLike, labels: ArrayLike, n: int) -> Ints:
    """Choose each image's vote count: the fewest that lose little radius against `n` votes.

    A misclassified image gets 100 votes, and a nearly unanimous one gets `n`.

    Args:
        pilot_counts: Counts of shape (images, classes), from votes that no certificate uses.
        labels: Each image's true class.
        n: The most votes for one image.

    Returns:
        A vote count for each image: a multiple of 100, or `n`.
    """
    counts = np.asarray(pilot_counts)
    pilot_size, (c1, c2) = counts.sum(-1), get_top_two_counts(counts)
    # With m votes, Cohen's radius falls short of its limit by about z · deviation / √m.
    deviation = sum(_compute_probit_deviation(count / pilot_size) for count in (c1, c2)) / 2
    tolerance = _RADIUS_TOLERANCE * min(1, math.sqrt(_TOLERANCE_N / n))
    vote_counts = (tolerance / (_BOUND_Z_SCORE * deviation) + n**-0.5) ** -2
    vote_counts[c1 > _UNANIMOUS_FRACTION * pilot_size] = n
    label_counts = counts[np.arange(len(counts)), np.asarray(labels)]
    vote_counts[c1 - label_counts > _INCORRECT_Z_SCORE * np.sqrt(c1 + label_counts)] = _VOTE_STEP
    return np.asarray(np.minimum(_VOTE_STEP * np.ceil(vote_counts / _VOTE_STEP), n), np.int64)


def _compute_probit_deviation(p: Floats) -> Floats:
    """√m times the standard deviation of Φ⁻¹(p̂) over m votes, by the delta method."""
    p = p.clip(1e-9, 1 - 1e-9)
    return np.asarray(np.sqrt(2 * np.pi * p * (1 - p)) * np.exp(special.ndtri(p) ** 2 / 2))
