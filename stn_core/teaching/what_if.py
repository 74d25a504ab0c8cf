"""What-if analyses of one image: the same noise at other σ, or voted on by a second model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stn_core.certificates.certificate import Certificate
from stn_core.errors import InputError

# Fractions of the largest σ. They are denser at the low end, where the radii change fastest.
_SWEEP_FRACTIONS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_MIN_SWEEP_VOTES = 10


@dataclass(frozen=True)
class SweepPlan:
    """The σ values of a sweep, in ascending order, and the number of votes at each."""

    sigmas: tuple[float, ...]
    n: int


def plan_sigma_sweep(max_sigma: float, n: int, max_total_votes: int) -> SweepPlan:
    """Choose the points of a sweep.

    Args:
        max_sigma: The largest σ.
        n: The preferred number of votes at each σ.
        max_total_votes: The limit on the votes of all points together. It reduces the votes at
            each point to 10, and then the number of points.

    Returns:
        The plan. Each σ is a multiple of 0.01.
    """
    sigmas = sorted({max(0.01, round(max_sigma * fraction, 2)) for fraction in _SWEEP_FRACTIONS})
    n = min(n, max_total_votes, max(_MIN_SWEEP_VOTES, max_total_votes // len(sigmas)))
    point_count = min(len(sigmas), max_total_votes // n)
    indices = np.linspace(0, len(sigmas) - 1, point_count).round().astype(int)
    return SweepPlan(tuple(sigmas[index] for index in indices), n)


@dataclass(frozen=True)
class SigmaSweep:
    """Certificates of one image at several σ.

    Each σ defines a different smoothed classifier. Every certificate holds for its own
    classifier, but selecting σ per image from a sweep voids the guarantee.

    Attributes:
        sigmas: The σ values, ascending.
        labels: The certified label at each σ, or None for an abstention.
        vote_fractions: Shape (σ, class).
        radii: Each bound's radius at each σ.
    """

    sigmas: NDArray[np.float64]
    labels: tuple[int | None, ...]
    vote_fractions: NDArray[np.float64]
    radii: dict[str, NDArray[np.float64]]

    def get_leading_classes(self, count: int) -> list[int]:
        """Return up to `count` classes that got votes, ordered by their largest vote fraction."""
        peaks = self.vote_fractions.max(axis=0)
        return [int(index) for index in np.argsort(-peaks, kind="stable")[:count] if peaks[index]]

    def find_best_index(self, label: int, bound: str) -> int | None:
        """Return the index of the σ with the largest radius for `label`, if any certifies it."""
        indices = [index for index, certified in enumerate(self.labels) if certified == label]
        return max(indices, key=self.radii[bound].__getitem__, default=None)


def summarize_sigma_sweep(certificates: Sequence[Certificate]) -> SigmaSweep:
    """Arrange the certificates of one image by σ.

    Args:
        certificates: At least one certificate, in any order. Of equal σ, the last is used.

    Returns:
        The sweep.
    """
    ordered = [each for _, each in sorted({each.sigma: each for each in certificates}.items())]
    counts = np.array([each.counts for each in ordered])
    return SigmaSweep(
        sigmas=np.array([each.sigma for each in ordered]),
        labels=tuple(each.label for each in ordered),
        vote_fractions=counts / counts.sum(axis=1, keepdims=True),
        radii={
            bound: np.array([each.radii[bound] for each in ordered]) for bound in ordered[0].radii
        },
    )


@dataclass(frozen=True)
class VoteComparison:
    """Two models' votes on the same `n` noisy copies.

    Attributes:
        n: The number of copies.
        first_count: The first model's votes for the reference label.
        second_count: The second model's votes for the reference label.
        disagreement_count: The copies on which the two votes differ.
    """

    n: int
    first_count: int
    second_count: int
    disagreement_count: int


def compare_votes(
    first_votes: NDArray[np.int32], second_votes: NDArray[np.int32], label: int
) -> VoteComparison:
    """Compare two models copy by copy.

    Args:
        first_votes: The first model's label for each noisy copy.
        second_votes: The second model's label for the same copies.
        label: The reference label, such as the true class.

    Returns:
        The comparison.
    """
    if len(first_votes) != len(second_votes):
        raise InputError(
            f"Expected equal numbers of votes, got {len(first_votes)} in first_votes and "
            f"{len(second_votes)} in second_votes."
        )
    return VoteComparison(
        n=len(first_votes),
        first_count=int(np.sum(first_votes == label)),
        second_count=int(np.sum(second_votes == label)),
        disagreement_count=int(np.sum(first_votes != second_votes)),
    )
