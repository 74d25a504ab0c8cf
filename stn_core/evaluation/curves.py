"""Certified accuracy from recorded votes, under any bound, confidence and recorded budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from stn_core.certificates.confidence_bounds import Floats, compute_fixed_bounds
from stn_core.certificates.radii import BOUNDS, compute_unit_radii
from stn_core.errors import InputError, check_choice
from stn_core.evaluation.reader import Run
from stn_core.validation import check_confidence

DEFAULT_CONFIDENCE = 0.999
# Each run's memoized `_compute_radii`. The keys are weak, so a discarded run is freed.
_RADII_CACHES: WeakKeyDictionary[Run, Callable[[int, float, str], Floats]] = WeakKeyDictionary()


def get_largest_recorded_n(run: Run, budget: int) -> int | None:
    """Return the largest of `run.budgets` that is at most `budget`, or None if there is none."""
    return max((n for n in run.votes if n <= budget), default=None)


def certified_radii(
    run: Run, *, n: int | None = None, confidence: float | None = None, bound: str | None = None
) -> Floats:
    """Compute each image's certified radius. Each is a certificate at `confidence`.

    Args:
        run: Records from `read_records` or `shipped_runs`.
        n: The vote budget, one of `run.budgets`. By default the largest.
        confidence: By default the run's own.
        bound: A key of `BOUNDS[run.noise]`, or "best". By default the run's own.

    Returns:
        A read-only array: the radius where the prediction is correct, and −1 where it is
        incorrect or an abstention.

    Raises:
        InputError: If an argument cannot apply. A run without `budgets` has only its stated
            radii, so the arguments must be omitted or equal to its own protocol.
    """
    if bound is not None:
        check_choice("bound", bound, ["best", *BOUNDS[run.noise]])
    if confidence is not None:
        check_confidence(confidence)
    if not run.votes:
        _check_stated_protocol(run, n, confidence, bound)
        return run.stated
    if n is not None and n not in run.votes:
        raise InputError(f"n must be one of this run's budgets {run.budgets}, got {n}.")
    confidence = confidence or run.confidence or DEFAULT_CONFIDENCE
    if run not in _RADII_CACHES:
        # A shallow copy, since a reference to `run` itself would keep its key alive.
        _RADII_CACHES[run] = lru_cache(maxsize=64)(partial(_compute_radii, replace(run)))
    return _RADII_CACHES[run](n or max(run.votes), confidence, bound or run.bound)


def certified_accuracy(radii: Floats, at: ArrayLike) -> Floats:
    """Compute the fraction of images that are correct and certified at each radius.

    Args:
        radii: The result of `certified_radii`.
        at: One radius or several. At 0 the result is the smoothed classifier's accuracy.

    Returns:
        Fractions in the shape of `at`.
    """
    return np.asarray(1 - np.searchsorted(np.sort(radii), np.asarray(at)) / len(radii))


def compute_average_radius(radii: Floats) -> float:
    """Compute the average certified radius (ACR): the area under the certified accuracy curve.

    Args:
        radii: The result of `certified_radii`.

    Returns:
        The mean radius, with 0 for each incorrect prediction and each abstention.
    """
    return float(np.maximum(radii, 0).mean())


def compute_envelope(radii: Sequence[Floats], at: ArrayLike) -> Floats:
    """Compute the highest certified accuracy among several runs, which no one classifier has.

    Args:
        radii: The result of `certified_radii` for each run.
        at: One radius or several.

    Returns:
        Fractions in the shape of `at`.
    """
    return np.asarray(np.max([certified_accuracy(each, at) for each in radii], axis=0))


def compute_wilson_interval(accuracy: ArrayLike, image_count: int) -> tuple[Floats, Floats]:
    """Compute Wilson's 95% confidence interval for an accuracy.

    Args:
        accuracy: One measured fraction or several.
        image_count: The number of images that it was measured on.

    Returns:
        The lower and the upper ends.
    """
    p, z2 = np.asarray(accuracy), special.ndtri(0.975) ** 2 / image_count
    center, half_width = p + z2 / 2, np.sqrt(z2 * p * (1 - p) + z2**2 / 4)
    return (center - half_width) / (1 + z2), (center + half_width) / (1 + z2)


def _check_stated_protocol(
    run: Run, n: int | None, confidence: float | None, bound: str | None
) -> None:
    if run.noise == "gaussian" and {bound, run.bound} == {"best", "cohen"}:
        bound = run.bound
    for name, value in {"n": n, "confidence": confidence, "bound": bound}.items():
        if value not in (None, recorded := getattr(run, name)):
            expected = "omitted" if recorded is None else f"{recorded!r} or omitted"
            raise InputError(
                f"{name} must be {expected}, got {value!r}: this run has only its stated radii, "
                "and no vote counts to recompute them from."
            )


def _compute_radii(run: Run, n: int, confidence: float, bound: str) -> Floats:
    assert run.sigma is not None and run.vote_counts is not None
    top_class, c1, c2 = run.votes[n].T
    correct = top_class == run.label
    counts = np.stack([c1, c2, np.minimum(run.vote_counts, n)])[:, correct]
    distinct, inverse = np.unique(counts, axis=1, return_inverse=True)
    bounds = compute_fixed_bounds(distinct[0], distinct[1], distinct[2], confidence)
    unit_radii = compute_unit_radii(bounds, run.noise, bound)
    radii = np.full(len(correct), -1.0)
    radii[correct] = np.where(bounds.certified, run.sigma * unit_radii, -1)[inverse.ravel()]
    radii.flags.writeable = False
    return radii
