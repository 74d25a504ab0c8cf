"""Confidence bounds on the two largest vote probabilities, from the two largest counts.

Each rule guarantees that, except with probability η = 1 − `confidence`, it abstains or else it
names the true top class with p1 ≥ `p1_lower` and p2 ≤ `p2_upper`. All functions broadcast over
arrays. docs/method.md has the proofs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_MAX_NEWTON_STEPS = 60


class ConfidenceBounds(NamedTuple):
    """Bounds on the top two vote probabilities. `certified` is False where the rule abstains."""

    p1_lower: Floats
    p2_upper: Floats
    certified: NDArray[np.bool_]


def compute_fixed_bounds(
    c1: ArrayLike, c2: ArrayLike, n: ArrayLike, confidence: float
) -> ConfidenceBounds:
    """Compute bounds that hold if `n` is independent of the votes counted.

    η/3 goes to each Clopper-Pearson bound, and η/3 to the test that the top class is the true
    one (Hung and Fithian 2019).

    Args:
        c1: The largest count.
        c2: The second largest count.
        n: The total number of votes.
        confidence: 1 − η.

    Returns:
        The bounds, in the broadcast shape of `c1`, `c2` and `n`.
    """
    c1, c2, n = (np.asarray(value, dtype=float) for value in (c1, c2, n))
    level = (1 - confidence) / 3
    lower = special.betaincinv(c1, n - c1 + 1, level)
    upper = np.minimum(special.betainccinv(c2 + 1, n - c2, level), 1 - lower)
    p_value = 2 * special.betainc(c1, c2 + 1, 0.5)
    return ConfidenceBounds(lower, upper, (lower > upper) & (p_value <= level))


def compute_anytime_bounds(
    c1: ArrayLike, c2: ArrayLike, n: ArrayLike, confidence: float
) -> ConfidenceBounds:
    """Compute bounds that hold at every `n` simultaneously, so any stopping rule is valid.

    The failure rate does not depend on the number of classes.

    Args:
        c1: The largest count.
        c2: The second largest count.
        n: The total number of votes so far.
        confidence: 1 − η.

    Returns:
        The bounds, in the broadcast shape of `c1`, `c2` and `n`.
    """
    lower = compute_anytime_lower_bound(c1, n, confidence)
    upper = np.minimum(compute_anytime_upper_bound(c2, n, confidence), 1 - lower)
    return ConfidenceBounds(lower, upper, lower > upper)


def compute_anytime_lower_bound(count: ArrayLike, n: ArrayLike, confidence: float) -> Floats:
    """Compute the smallest p with W(p) < 2/(η·p), where W is the Krichevsky-Trofimov martingale.

    By Ville's inequality the bound ever fails for class j with probability at most η·p_j/2, so
    it holds for all classes and all `n` except with probability η/2.

    Args:
        count: The votes for one class.
        n: The total number of votes so far.
        confidence: 1 − η.

    Returns:
        A lower bound on that class's vote probability.
    """
    count, rest = np.asarray(count, dtype=float), np.subtract(n, count, dtype=float)
    threshold = _compute_log_mixture(count, rest) + np.log((1 - confidence) / 2)
    return np.asarray(np.exp(_solve_log_likelihood(count - 1, rest, threshold)))


def compute_anytime_upper_bound(count: ArrayLike, n: ArrayLike, confidence: float) -> Floats:
    """Compute the largest p with W(p) < 4/η, where W is the Krichevsky-Trofimov martingale.

    It holds for the two most probable classes and all `n` except with probability η/2.

    Args:
        count: The votes for one class.
        n: The total number of votes so far.
        confidence: 1 − η.

    Returns:
        An upper bound on that class's vote probability. It increases with `count`.
    """
    count, rest = np.asarray(count, dtype=float), np.subtract(n, count, dtype=float)
    threshold = _compute_log_mixture(count, rest) + np.log((1 - confidence) / 4)
    return np.asarray(-np.expm1(_solve_log_likelihood(rest, count, threshold)))


def compute_confidence_bounds(
    c1: ArrayLike, c2: ArrayLike, n: ArrayLike, confidence: float, *, anytime: bool
) -> ConfidenceBounds:
    """Apply the any-time rule or the fixed-n rule.

    Args:
        c1: The largest count.
        c2: The second largest count.
        n: The total number of votes.
        confidence: 1 − η.
        anytime: Whether `n` may depend on the votes.

    Returns:
        The result of `compute_anytime_bounds` if `anytime`, else of `compute_fixed_bounds`.
    """
    rule = compute_anytime_bounds if anytime else compute_fixed_bounds
    return rule(c1, c2, n, confidence)


def _compute_log_mixture(successes: Floats, failures: Floats) -> Floats:
    """The log-likelihood of a vote sequence, averaged over p ~ Beta(½, ½)."""
    return np.asarray(special.betaln(successes + 0.5, failures + 0.5) - np.log(np.pi))


def _solve_log_likelihood(successes: Floats, failures: Floats, threshold: Floats) -> Floats:
    """The smallest ln p with `successes`·ln p + `failures`·ln(1 − p) ≥ `threshold`.

    The left side is concave in ln p and the initial value is below the root, so every Newton
    iterate is a valid lower bound. The result is −∞ where `successes` ≤ 0.
    """
    has_root, exponent = successes > 0, np.maximum(successes, 1)
    log_p = threshold / exponent
    for _ in range(_MAX_NEWTON_STEPS):
        complement = -np.expm1(log_p)
        residual = threshold - exponent * log_p - failures * np.log(complement)
        derivative = np.where(has_root, exponent - failures * (1 - complement) / complement, np.inf)
        step = residual / derivative
        log_p = log_p + step
        if np.all(np.abs(step) < 1e-12):
            break
    return np.where(has_root, log_p, -np.inf)
