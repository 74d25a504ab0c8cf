"""Rankings and recommendations in plain sentences. Each states only what the records support."""

from collections import Counter
from collections.abc import Mapping, Sequence

from stn_core.evaluation.comparison import Curve, RankedCurve
from stn_core.evaluation.paired import PairedDifference
from stn_core.evaluation.published import PublishedResult
from stn_core.evaluation.recommendation import Recommendation, describe_gap, describe_result
from stn_core.reporting.messages import format_percent, format_radius
from stn_core.reporting.protocols import NORM_BY_NOISE, describe_protocol


def format_ranking(
    ranking: Sequence[RankedCurve], labels: Mapping[Curve, str], radius: float
) -> list[str]:
    """Say which curve leads at `radius`, or that none is shown to.

    Args:
        ranking: The result of `rank_curves`.
        labels: Each curve's label.
        radius: The radius of the ranking.

    Returns:
        A headline, then supporting sentences. A lead is claimed only if the paired test supports
        it against every other curve.
    """
    top, *others = ranking
    prefix = f"At {NORM_BY_NOISE[top.result.run.noise]} radius {radius:.3g},"
    if top.accuracy == 0:
        max_radius = max(each.radii.max() for entry in ranking for each in entry.curve.results)
        limit = f"These curves end at radius {format_radius(max(max_radius, 0))}."
        return [f"{prefix} no image is certified.", limit, "A larger σ or n reaches further."]
    # A curve's name suffices where no other curve has it.
    name_counts = Counter(curve.name for curve in labels)
    names = {c: f"“{c.name if name_counts[c.name] == 1 else labels[c]}”" for c in labels}
    name = names[top.curve]
    if not others:
        return [f"{prefix} {name} has {top.accuracy:.1%} certified."]
    closest = next((entry for entry in others if not entry.is_behind), others[0])
    other_name = names[closest.curve]
    if closest.gap is None:
        return [
            f"{prefix} {name} has {top.accuracy:.1%} certified, and {other_name} "
            f"{closest.accuracy:.1%}.",
            "They share no images, so the difference cannot be tested.",
        ]
    if closest.is_behind:
        headline = f"{prefix} {name} leads with {top.accuracy:.1%} certified."
    elif closest.gap.is_significant:
        headline = f"{prefix} {name} has {top.accuracy:.1%} certified, but no clear lead."
    else:
        headline = (
            f"{prefix} {name} ({top.accuracy:.1%}) and {other_name} ({closest.accuracy:.1%}) are "
            "level, within sampling error."
        )
    sentences = [
        headline,
        f"On the same {closest.gap.image_count:,} images, {name} minus {other_name} is "
        f"{format_difference(closest.gap)}.",
    ]
    if (top.result.n, top.result.confidence) != (closest.result.n, closest.result.confidence):
        first, second = (describe_protocol([entry.result]) for entry in (top, closest))
        sentences.append(
            f"This is not like for like: {first.n} and {first.confidence}, against {second.n} and "
            f"{second.confidence}."
        )
    return sentences


def format_difference(gap: PairedDifference) -> str:
    """Return a paired difference in percentage points, with its interval."""
    difference, lower, upper = (
        f"{100 * value:z.1f}".replace("-", "−") for value in (gap.difference, *gap.interval)
    )
    return f"{difference} points (95% range: {lower} to {upper})"


def format_paper_comparison(paper: PublishedResult, replication: Recommendation) -> str:
    """Say how our STN model stands to the paper's figure.

    Args:
        paper: The paper's result.
        replication: The recommendation for our STN model at the paper's radius, by its bound.

    Returns:
        Two sentences. Ours is called higher or lower only if its interval excludes the paper's.
    """
    published, (lower, upper) = paper.points[replication.radius] / 100, replication.certified_band
    relation = "level with that, within sampling error"
    if published < lower:
        relation = "higher"
    elif published > upper:
        relation = "lower, in part because our confidence bounds are stricter"
    return (
        f"The paper reports {published:.1%} for STN at radius {replication.radius:.3g}. By the "
        f"same bound ours has {replication.certified:.1%} at its best σ ({replication.sigma:.3g}, "
        f"with n = {replication.n:,} at {format_percent(replication.confidence)}), which is "
        f"{relation}."
    )


def format_recommendation(best: Recommendation, floor: float | None) -> list[str]:
    """Return a headline for `best`, then sentences on its uncertainty.

    Args:
        best: The recommendation.
        floor: The natural accuracy that was required, if any.

    Returns:
        The sentences.
    """
    norm = NORM_BY_NOISE[best.ranking[0].run.noise]
    (lower, upper), (natural_lower, natural_upper) = best.certified_band, best.natural_band
    sentences = [
        f"Use σ = {best.sigma:.3g} with n = {best.n:,}, on {best.model}. Expect "
        f"{best.certified:.0%} of images to be right and certified at {norm} radius "
        f"{best.radius:.3g}.",
        f"The 95% range is {lower:.0%} to {upper:.0%}. Natural accuracy, at radius 0, is "
        f"{'' if best.ranking[0].run.budgets else 'at least '}{best.natural:.1%} "
        f"({natural_lower:.0%} to {natural_upper:.0%}).",
    ]
    if floor and natural_lower < floor:
        sentences.append(f"On new images it may fall short of your {floor:.0%}.")
    if is_trivial(best):
        sentences.append(
            f"Always answering the most common class would certify {best.majority_fraction:.0%} "
            "at any radius, so this is no real gain. Ask for a smaller radius."
        )
    return sentences


def is_trivial(best: Recommendation) -> bool:
    """Return whether a constant classifier could certify as many images as `best`."""
    return best.certified_band[0] <= best.majority_fraction < 1


def format_runner_up(best: Recommendation) -> str:
    """Return a sentence on the second-best model and σ."""
    if best.runner_up is None:
        return "No other recorded setting meets your needs."
    gap = describe_gap(best.runner_up_gap) if best.runner_up_gap else "on other images"
    return f"{describe_result(best.runner_up)}, {gap}."


def format_larger_budget(best: Recommendation) -> str:
    """Return a sentence on what up to ten times the votes would buy."""
    if best.larger_budget:
        return _format_other_budget(best, best.larger_budget)
    run = best.ranking[0].run
    if best.n < max(run.budgets, default=0):
        return "No gain is recorded at this radius."
    return f"Unknown: this run's records stop at n = {best.n:,}."


def format_smaller_budget(best: Recommendation) -> str:
    """Return a sentence on what a tenth of the votes would give."""
    if best.smaller_budget:
        return _format_other_budget(best, best.smaller_budget)
    return "No recorded setting meets your needs with so few."


def format_duration(seconds: float) -> str:
    """Return `seconds` to about two digits, in milliseconds, seconds or minutes."""
    value, unit = (1000 * seconds, "ms") if seconds < 0.1 else (seconds, "s")
    if seconds >= 120:
        value, unit = seconds / 60, "min"
    return f"{float(f'{value:.2g}'):,g} {unit}"


def _format_other_budget(best: Recommendation, other: Recommendation) -> str:
    change = f"{100 * (other.certified - best.certified):+z.1f}".replace("-", "−")
    return f"{other.certified:.1%} ({change} points), from {describe_result(other.ranking[0])}."
