"""Rules for comparing evaluation runs: which belong together, and when one leads another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from stn_core.certificates.confidence_bounds import Floats, Ints
from stn_core.errors import InputError
from stn_core.evaluation.curves import (
    DEFAULT_CONFIDENCE,
    certified_accuracy,
    certified_radii,
    compute_envelope,
    get_largest_recorded_n,
)
from stn_core.evaluation.paired import PairedDifference, compare_paired
from stn_core.evaluation.reader import Run

# Unrelated sets of ten balanced classes agree on this many labels with probability 1e-10.
_MIN_MATCHING_LABELS = 10

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class RunResult:
    """A run's certified radii, with the protocol that they hold under.

    Attributes:
        run: The records.
        radii: Each image's radius, as from `certified_radii`.
        n: The vote budget, or None if the file does not state it.
        confidence: The confidence of each certificate, or None if the file does not state it.
        bound: The bound that gave the radii, or None if the file does not state it.
    """

    run: Run
    radii: Floats
    n: int | None
    confidence: float | None
    bound: str | None

    def compute_accuracy(self, radius: float) -> float:
        """Return the fraction of images that are correct and certified at `radius`."""
        return float(certified_accuracy(self.radii, radius))


@dataclass(frozen=True, eq=False)
class Curve:
    """Certified accuracy against radius: of one run, or the envelope of several."""

    name: str
    results: Sequence[RunResult]

    def compute_accuracy(self, radii: ArrayLike) -> Floats:
        """Return the highest certified accuracy among `results` at each of `radii`."""
        return compute_envelope([result.radii for result in self.results], radii)

    def find_best_result(self, radius: float) -> RunResult:
        """Return the result that gives the curve its value at `radius`."""
        return max(self.results, key=lambda result: result.compute_accuracy(radius))


@dataclass(frozen=True)
class RankedCurve:
    """One curve's position at a radius.

    Attributes:
        curve: The curve.
        result: The run that gives its value there.
        accuracy: Its certified accuracy.
        gap: The first-ranked curve's accuracy minus this one's, on the images that they share.
            None for the first itself, and where they share no images.
    """

    curve: Curve
    result: RunResult
    accuracy: float
    gap: PairedDifference | None

    @property
    def is_behind(self) -> bool:
        """Whether the paired test shows that the first-ranked curve is better."""
        return self.gap is not None and self.gap.is_significant and self.gap.difference > 0


def compute_run_result(
    run: Run, *, n: int | None = None, confidence: float | None = None, bound: str | None = None
) -> RunResult:
    """Compute a run's radii and keep their protocol with them.

    Args:
        run: The records.
        n: As for `certified_radii`, which raises InputError for an argument that cannot apply.
        confidence: As for `certified_radii`.
        bound: As for `certified_radii`.

    Returns:
        The radii. "best" is reported as "cohen" for Gaussian noise, where the two are equal.
    """
    radii = certified_radii(run, n=n, confidence=confidence, bound=bound)
    if run.budgets:
        n, bound = n or run.budgets[-1], bound or run.bound
        confidence = confidence or run.confidence or DEFAULT_CONFIDENCE
    else:
        n, confidence, bound = run.n, run.confidence, run.bound if run.target_radii else None
    if (bound, run.noise) == ("best", "gaussian"):
        bound = "cohen"
    return RunResult(run, radii, n, confidence, bound)


def build_curve(
    name: str,
    runs: Iterable[Run],
    *,
    sigma: float | None,
    budget: int,
    confidence: float,
    bound: str,
) -> Curve:
    """Build one model's curve from those of its runs that fit the settings.

    Args:
        name: The curve's name.
        runs: The model's runs.
        sigma: The σ to use, or None for the envelope over every σ. A run that states no σ is
            always used.
        budget: Each run uses its largest recorded n up to this.
        confidence: The confidence to recompute radii at.
        bound: The bound to recompute radii with.

    Returns:
        The curve, whose `results` are empty if no run fits. A run without vote counts cannot be
        recomputed, so it keeps its own n, confidence and bound, which its result states.
    """
    results = []
    for run in runs:
        if sigma is not None and run.sigma not in (sigma, None):
            continue
        if not run.budgets:
            results.append(compute_run_result(run))
        elif n := get_largest_recorded_n(run, budget):
            results.append(compute_run_result(run, n=n, confidence=confidence, bound=bound))
    return Curve(name, results)


def are_comparable(first: Run, second: Run) -> bool:
    """Decide whether two runs certify the same norm on the same data set.

    Args:
        first: One run.
        second: Another.

    Returns:
        False if anything that both state differs: the noise, the class count, the input shape, or
        a shared image's label or pixels. Otherwise True if the pixels or the data set's name
        agree. A log that states neither is identified by its sequence of labels.
    """
    for field in ("noise", "num_classes", "input_shape"):
        if len({getattr(first, field), getattr(second, field)} - {None}) > 1:
            return False
    first_rows, second_rows = _find_shared_rows(first, second)
    labels = first.label[first_rows]
    if not np.array_equal(labels, second.label[second_rows]):
        return False
    if len(labels) and first.image_hashes and second.image_hashes:
        rows = zip(first_rows.tolist(), second_rows.tolist(), strict=True)
        return first.image_hashes == second.image_hashes or all(
            first.image_hashes[i] == second.image_hashes[j] for i, j in rows
        )
    if first.data and second.data:
        return first.data == second.data
    if np.array_equal(first.idx, second.idx) and not (first.data or second.data):
        return True
    return len(labels) >= _MIN_MATCHING_LABELS and len(np.unique(labels)) > 1


def group_comparable(items: Iterable[Item], get_run: Callable[[Item], Run]) -> list[list[Item]]:
    """Partition `items` by data set and norm.

    Args:
        items: Runs, or objects that have runs.
        get_run: Returns the run that represents an item.

    Returns:
        Groups in order of first appearance. Each item is comparable with the first of its group.
    """
    groups: list[list[Item]] = []
    for item in items:
        matches = (group for group in groups if are_comparable(get_run(group[0]), get_run(item)))
        if group := next(matches, None):
            group.append(item)
        else:
            groups.append([item])
    return groups


def compare_results(first: RunResult, second: RunResult, radius: float) -> PairedDifference | None:
    """Compare two results' certified accuracy at `radius`, on the images that both contain.

    Args:
        first: The result whose accuracy is the minuend.
        second: A result on the same data set.
        radius: The radius to compare at.

    Returns:
        The paired difference, or None if the runs share no images.
    """
    first_rows, second_rows = _find_shared_rows(first.run, second.run)
    if not len(first_rows):
        return None
    return compare_paired(first.radii[first_rows] >= radius, second.radii[second_rows] >= radius)


def compare_runs(
    first: Run,
    second: Run,
    radius: float,
    *,
    n: int | None = None,
    confidence: float | None = None,
    bound: str | None = None,
) -> PairedDifference:
    """Compare two runs' certified accuracy at `radius`, on the images that both contain.

    If the true accuracies are equal, `is_significant` is true with probability at most 5%.

    Args:
        first: The run whose accuracy is the minuend.
        second: A run on the same data set, in the same norm.
        radius: The radius to compare at.
        n: As for `certified_radii`, applied to both runs.
        confidence: As for `certified_radii`.
        bound: As for `certified_radii`.

    Returns:
        The difference, its 95% interval and its p-value.
    """
    if not are_comparable(first, second):
        raise InputError(
            "Expected runs on one data set and in one norm, got "
            + " and ".join(f"{run.data!r} with {run.noise} noise" for run in (first, second))
            + ", whose images, classes or noise differ."
        )
    first_result, second_result = (
        compute_run_result(run, n=n, confidence=confidence, bound=bound) for run in (first, second)
    )
    difference = compare_results(first_result, second_result, radius)
    if difference is None:
        raise InputError("Expected runs that share images, got none in common.")
    return difference


def rank_curves(curves: Iterable[Curve], radius: float) -> list[RankedCurve]:
    """Rank curves by certified accuracy at `radius`, and test the first against each other.

    Args:
        curves: At least one curve. All must be comparable and have results.
        radius: The radius to compare at.

    Returns:
        The curves from best to worst. The first leads only if every other `is_behind`.
    """
    entries = [(curve, curve.find_best_result(radius)) for curve in curves]
    entries.sort(key=lambda entry: -entry[1].compute_accuracy(radius))
    top = entries[0][1]
    return [
        RankedCurve(
            curve,
            result,
            result.compute_accuracy(radius),
            compare_results(top, result, radius) if rank else None,
        )
        for rank, (curve, result) in enumerate(entries)
    ]


def _find_shared_rows(first: Run, second: Run) -> tuple[Ints, Ints]:
    """Return the rows, in each run, of the images that both contain."""
    if np.array_equal(first.idx, second.idx):
        return np.arange(len(first.idx)), np.arange(len(second.idx))
    _, first_rows, second_rows = np.intersect1d(
        first.idx, second.idx, assume_unique=True, return_indices=True
    )
    return first_rows, second_rows
