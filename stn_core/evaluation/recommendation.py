"""The query and the result of `recommend_sigma`."""

from dataclasses import dataclass, field

from stn_core.certificates.radii import BOUNDS
from stn_core.errors import InputError, check_choice
from stn_core.evaluation.comparison import RunResult
from stn_core.evaluation.paired import PairedDifference
from stn_core.validation import (
    MAX_VOTES,
    Noise,
    check_confidence,
    check_integer_range,
    check_radius,
)


class NoRecommendationError(InputError):
    """No run meets the requirements. The message says why, and what comes closest."""


@dataclass(frozen=True)
class Requirements:
    """The arguments of `recommend_sigma` that constrain its choice, validated."""

    n: int = MAX_VOTES
    radius: float | None = None
    natural: float | None = None
    max_seconds: float | None = None
    confidence: float = 0.999
    bound: str = "best"
    noise: Noise = "gaussian"

    def __post_init__(self) -> None:
        if (self.radius, self.natural, self.max_seconds) == (None, None, None):
            raise InputError("Expected at least one of radius, natural and max_seconds, got none.")
        check_integer_range("n", self.n, 1, MAX_VOTES)
        check_radius(self.radius or 0)
        check_confidence(self.confidence)
        check_choice("noise", self.noise, BOUNDS)
        check_choice("bound", self.bound, ["best", *BOUNDS[self.noise]])
        if not 0 <= (self.natural or 0) <= 1:
            raise InputError(f"natural must be a fraction in [0, 1], got {self.natural}.")
        if self.max_seconds is not None and not self.max_seconds > 0:
            raise InputError(f"max_seconds must be positive, got {self.max_seconds}.")


@dataclass(frozen=True, repr=False)
class Recommendation:
    """A model, σ and n, with the accuracy to expect from them. Accuracies are fractions.

    Attributes:
        model: The model's name.
        sigma: The noise level.
        n: The vote budget per image.
        radius: The requested radius, or else the median certified radius, rounded down
            to three digits.
        certified: The expected certified accuracy at `radius`. It is cross-validated, so choosing
            the best of many runs does not inflate it.
        certified_band: Its 95% Wilson interval.
        natural: This run's measured accuracy at radius 0. Abstentions count as errors.
        natural_band: Its 95% Wilson interval.
        images: The number of images behind these figures.
        confidence: The confidence of each certificate.
        mean_votes: The mean number of votes that an image took.
        seconds: The mean time per image, if a throughput is known.
        majority_fraction: The frequency of the most common class: the certified accuracy, at any
            radius, of a classifier that ignores its input.
        ranking: Every run that meets the requirements, best first.
        runner_up_gap: This run's certified accuracy minus the runner-up's, or None if there is no
            runner-up or they share no images.
        larger_budget: The recommendation at `radius` for ten times the votes and time, or None if
            it would use no more votes than this one, as where the records stop.
        smaller_budget: The same for a tenth, or None if it has no answer with fewer votes.
    """

    model: str
    sigma: float
    n: int
    radius: float
    certified: float
    certified_band: tuple[float, float]
    natural: float
    natural_band: tuple[float, float]
    images: int
    confidence: float
    mean_votes: float
    seconds: float | None
    majority_fraction: float
    ranking: tuple[RunResult, ...] = field(compare=False)
    runner_up_gap: PairedDifference | None = None
    larger_budget: "Recommendation | None" = None
    smaller_budget: "Recommendation | None" = None

    @property
    def runner_up(self) -> RunResult | None:
        """The second-best model and σ, if any other certifies an image at `radius`."""
        others = (each for each in self.ranking[1:] if each.compute_accuracy(self.radius))
        return next(others, None)

    def __repr__(self) -> str:
        lines = [
            f"Recommendation: {describe_result(self.ranking[0])}",
            f"  certified at radius {self.radius:.4g}: "
            + _format_estimate(self.certified, self.certified_band),
            f"  natural accuracy: {_format_estimate(self.natural, self.natural_band)}",
            f"  protocol: {self.images:,} images, {100 * self.confidence:g}% confidence",
            f"  cost: {self.mean_votes:,.0f} votes"
            + ("" if self.seconds is None else f" and {self.seconds:.2g} s")
            + " per image, on average",
        ]
        if self.runner_up and (gap := self.runner_up_gap):
            lines.append(f"  runner-up: {describe_result(self.runner_up)}, {describe_gap(gap)}")
        if larger := self.larger_budget:
            lines.append(
                f"  with up to 10× the votes: {larger.certified:.1%} from "
                + describe_result(larger.ranking[0])
            )
        return "\n".join(lines)


def describe_result(result: RunResult) -> str:
    """Return the model, σ and n of `result`, such as "mnist-stn at σ = 0.5 with n = 1,000"."""
    model = f"{result.run.model} at " if result.run.model else ""
    return f"{model}σ = {result.run.sigma:.3g} with n = {result.n:,}"


def describe_gap(gap: PairedDifference) -> str:
    """Return how far the second of a paired comparison is behind, and whether that is noise."""
    direction = "behind" if gap.difference > 0 else "ahead"
    size = f"{abs(100 * gap.difference):.1f} points {direction}" if gap.difference else "level"
    return size if gap.is_significant else f"{size} (within sampling error)"


def _format_estimate(estimate: float, band: tuple[float, float]) -> str:
    return f"{estimate:.1%} (95% interval {band[0]:.1%} to {band[1]:.1%})"
