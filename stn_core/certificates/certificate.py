"""The certificate, and how it follows from vote counts."""

from dataclasses import asdict, dataclass
from decimal import ROUND_DOWN, Context
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stn_core.certificates.confidence_bounds import Ints, compute_confidence_bounds
from stn_core.certificates.radii import BOUNDS, compute_unit_radii, optimize_renyi_order
from stn_core.errors import InputError
from stn_core.validation import Noise, check_confidence, check_noise


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The smoothed classifier predicts `label` for every input closer than each of `radii`.

    That claim is false with probability at most 1 − `confidence`.

    Attributes:
        label: The certified class, or None for an abstention.
        radii: The radius by each bound, in pixel units. All are 0 for an abstention.
        alpha: The best Rényi order, under Gaussian noise.
        p1_lower: A lower confidence bound on the top class's vote probability.
        p2_upper: An upper confidence bound on every other class's.
        counts: The votes for each class.
        sigma: The noise's standard deviation.
        noise: The noise distribution.
        confidence: One minus the failure rate.
        anytime: Whether the any-time rule was applied instead of the fixed-n rule.
        seed: The seed of the noise. Like the next three, it is None for `certify_votes`.
        precision: The arithmetic of the base classifier that voted.
        device: The type of device that voted.
        engine: The digest of the compiled model that voted, if it was compiled.
    """

    label: int | None
    radii: dict[str, float]
    alpha: float | None
    p1_lower: float
    p2_upper: float
    counts: list[int]
    sigma: float
    noise: Noise
    confidence: float
    anytime: bool
    seed: int | None = None
    precision: str | None = None
    device: str | None = None
    engine: str | None = None

    @property
    def n(self) -> int:
        """The number of votes."""
        return sum(self.counts)

    @property
    def radius(self) -> float:
        """The largest of the radii."""
        return max(self.radii.values())

    @property
    def norm(self) -> str:
        """The norm of the radii: "l2" or "l1"."""
        return "l2" if self.noise == "gaussian" else "l1"

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute and property, as JSON-serializable values."""
        return asdict(self) | {"n": self.n, "radius": self.radius, "norm": self.norm}

    def __repr__(self) -> str:
        """Summarize the result and its protocol. Radii are rounded down."""
        radii = ", ".join(
            f"{name}={_format_rounded_down(value)}" for name, value in self.radii.items()
        )
        radius = f"{self.norm} radius={_format_rounded_down(self.radius)} [{radii}]"
        result = "abstain" if self.label is None else f"label={self.label}, {radius}"
        rule = "any-time" if self.anytime else "fixed-n"
        seed = "" if self.seed is None else f", seed={self.seed}"
        return (
            f"Certificate({result}, votes={max(self.counts)}/{self.n}, {self.noise} "
            f"sigma={self.sigma:g}, confidence={self.confidence}, {rule} rule{seed})"
        )


def get_top_two_counts(counts: ArrayLike) -> tuple[Ints, Ints]:
    """Return the largest and the second largest of `counts` along the last axis."""
    ordered = np.sort(np.asarray(counts, dtype=np.int64), axis=-1)
    return ordered[..., -1], ordered[..., -2]


def certify_votes(
    counts: ArrayLike,
    *,
    sigma: float,
    confidence: float = 0.95,
    noise: Noise = "gaussian",
    anytime: bool = False,
) -> Certificate:
    """Compute the certificate for vote counts.

    Except with probability 1 − `confidence` over the votes, the result is an abstention or the
    smoothed classifier's label with radii within which that label cannot change.

    Args:
        counts: One count for each class, including classes without votes.
        sigma: The noise's standard deviation, in units of pixels in [0, 1].
        confidence: One minus the failure rate.
        noise: "gaussian" for ℓ2 radii, or "laplace" for ℓ1 radii.
        anytime: Must be True if the number of votes was not fixed before they were drawn.

    Returns:
        The certificate, without a seed, precision or device.
    """
    check_noise(sigma, noise)
    check_confidence(confidence)
    votes = _validate_counts(counts)
    bounds = compute_confidence_bounds(
        *get_top_two_counts(votes), votes.sum(), confidence, anytime=anytime
    )
    radii, alpha = {}, None
    for bound in BOUNDS[noise]:
        if (noise, bound) == ("gaussian", "renyi") and bounds.certified:
            radius, order = optimize_renyi_order(bounds.p1_lower, bounds.p2_upper)
            alpha = float(order)
        else:
            radius = compute_unit_radii(bounds, noise, bound)
        radii[bound] = float(sigma * radius)
    return Certificate(
        label=int(votes.argmax()) if bounds.certified else None,
        radii=radii,
        alpha=alpha,
        p1_lower=float(bounds.p1_lower),
        p2_upper=float(bounds.p2_upper),
        counts=votes.tolist(),
        sigma=float(sigma),
        noise=noise,
        confidence=float(confidence),
        anytime=anytime,
    )


def _validate_counts(counts: ArrayLike) -> Ints:
    votes = np.asarray(counts)
    if votes.ndim != 1 or len(votes) < 2 or votes.dtype.kind not in "iuf":
        raise InputError(
            "counts must have one number for each of at least two classes, like [990, 7, 3], "
            f"got shape {votes.shape} and dtype {votes.dtype}."
        )
    invalid = ~np.isfinite(votes) | (votes < 0) | (votes != np.floor(votes))
    if invalid.any():
        raise InputError(f"counts must be whole numbers of at least 0, got {votes[invalid][0]}.")
    if not votes.any():
        raise InputError("counts must sum to at least 1, got no votes.")
    return votes.astype(np.int64)


def _format_rounded_down(radius: float) -> str:
    """Four significant digits, rounded down so that the printed radius is still certified."""
    return str(Context(prec=4, rounding=ROUND_DOWN).create_decimal(radius))
