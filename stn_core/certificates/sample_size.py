"""How a certificate depends on the number of votes."""

import numpy as np
from numpy.typing import ArrayLike

from stn_core.certificates.certificate import Certificate, get_top_two_counts
from stn_core.certificates.confidence_bounds import (
    ConfidenceBounds,
    Floats,
    compute_anytime_lower_bound,
    compute_anytime_upper_bound,
    compute_confidence_bounds,
)
from stn_core.certificates.radii import compute_unit_radii
from stn_core.validation import MAX_VOTES


def compute_bounds_like(
    certificate: Certificate, c1: ArrayLike, c2: ArrayLike, n: ArrayLike
) -> ConfidenceBounds:
    """Compute confidence bounds for other counts, under a certificate's rule and confidence.

    Args:
        certificate: The source of `confidence` and `anytime`.
        c1: The largest count.
        c2: The second largest count.
        n: The total number of votes.

    Returns:
        The bounds, in the broadcast shape of `c1`, `c2` and `n`.
    """
    return compute_confidence_bounds(c1, c2, n, certificate.confidence, anytime=certificate.anytime)


def compute_max_radius(certificate: Certificate, n: ArrayLike, bound: str = "best") -> Floats:
    """Compute the radius of `n` unanimous votes, which no model can exceed with `n` votes.

    Args:
        certificate: The source of σ, the noise, the confidence and the rule.
        n: The number of votes.
        bound: A key of `BOUNDS[certificate.noise]`, or "best".

    Returns:
        The radius in pixel units, in the shape of `n`.
    """
    bounds = compute_bounds_like(certificate, n, 0, n)
    return certificate.sigma * compute_unit_radii(bounds, certificate.noise, bound)


def estimate_required_votes(certificate: Certificate) -> int | None:
    """Estimate how many votes would certify, if the vote fractions stayed as they are.

    Args:
        certificate: A certificate, usually an abstention.

    Returns:
        The number of votes, or None if it exceeds `MAX_VOTES`.
    """
    current = certificate.n
    n = np.unique(np.geomspace(current, max(current, MAX_VOTES), 600).round())
    c1, c2 = get_top_two_counts(certificate.counts)
    certified = compute_bounds_like(certificate, c1 * n / current, c2 * n / current, n).certified
    return int(n[certified][0]) if certified.any() else None


def decide_radius(certificate: Certificate, radius: float) -> bool | None:
    """Decide whether the radius at the true vote probabilities is at least `radius`.

    False rests on the same events as the any-time rule. So for any-time certificates, all the
    certificates and decisions of one vote stream hold together at `certificate.confidence`.

    Args:
        certificate: The certificate of the votes so far.
        radius: The target radius, in pixel units.

    Returns:
        True if `radius` is certified. False if unlimited votes would not certify it, which does
        not imply that an adversarial example exists. None while the votes allow either.
    """
    if certificate.label is not None and certificate.radius >= radius:
        return True
    # The true top class has at most c1 votes, and two classes have at least c2 votes.
    c1, c2 = get_top_two_counts(certificate.counts)
    p1_upper = compute_anytime_upper_bound(c1, certificate.n, certificate.confidence)
    p2_lower = compute_anytime_lower_bound(c2, certificate.n, certificate.confidence)
    if p2_lower == 0:
        return None
    optimistic = ConfidenceBounds(np.minimum(p1_upper, 1 - p2_lower), p2_lower, np.array(True))
    max_radius = certificate.sigma * compute_unit_radii(optimistic, certificate.noise)
    return False if max_radius < radius else None
