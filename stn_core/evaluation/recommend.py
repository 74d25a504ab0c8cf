"""Recommend a model, σ and n from evaluation records."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import ROUND_DOWN, Context

import numpy as np

from stn_core.errors import InputError, check_choice
from stn_core.evaluation.comparison import (
    RunResult,
    compare_results,
    compute_run_result,
    group_comparable,
)
from stn_core.evaluation.curves import compute_wilson_interval
from stn_core.evaluation.pretrained_records import list_recorded_models, shipped_runs
from stn_core.evaluation.reader import Run
from stn_core.evaluation.recommendation import (
    NoRecommendationError,
    Recommendation,
    Requirements,
    describe_result,
)
from stn_core.evaluation.selection import estimate_held_out_accuracy, rank_results
from stn_core.evaluation.throughput import measure_pretrained_throughput
from stn_core.models.card import read_card
from stn_core.validation import MAX_VOTES, Noise

Throughput = Mapping[str, float]


def recommend_sigma(
    runs: Iterable[Run] | str,
    *,
    n: int = MAX_VOTES,
    radius: float | None = None,
    natural: float | None = None,
    max_seconds: float | None = None,
    throughput: float | Throughput | None = None,
    confidence: float = 0.999,
    bound: str = "best",
    noise: Noise | None = None,
) -> Recommendation | None:
    """Recommend the model, σ and n that certify the most images at `radius`.

    Without `radius`, recommend those with the largest median certified radius. Give at least one
    of `radius`, `natural` and `max_seconds`. The expected accuracy is cross-validated: no image
    scores a choice that it took part in.

    Args:
        runs: Runs of one or more models on one data set. Or "mnist", "cifar10" or "imagenet", for
            the records of all pretrained models.
        n: The most votes per image. By default, as many as were recorded.
        radius: The radius to certify, in pixel units.
        natural: The lowest acceptable accuracy at radius 0, as a fraction.
        max_seconds: The longest acceptable mean time per image.
        throughput: Votes per second: one value, or one per model name. With `max_seconds`, the
            default measures pretrained models on this machine.
        confidence: The confidence of each certificate.
        bound: "renyi", "pixeldp", "cohen", or "best" for the tightest.
        noise: Consider only runs with this noise: "gaussian" for an ℓ2 radius, "laplace" for ℓ1.
            By default Gaussian, unless no run has it.

    Returns:
        The recommendation, or None if no run meets the requirements. A warning then gives the
        reason. A warning also names any run that cannot be used.
    """
    runs = _load_pretrained_runs(runs) if isinstance(runs, str) else list(runs)
    noise = noise or min((run.noise for run in runs), default="gaussian")
    requirements = Requirements(n, radius, natural, max_seconds, confidence, bound, noise)
    runs = [run for run in runs if run.noise == noise]
    if throughput is None:
        throughput = measure_pretrained_throughput(runs) if max_seconds else {}
    elif not isinstance(throughput, Mapping):
        throughput = dict.fromkeys((run.model for run in runs), throughput)
    if not all(0 < rate < math.inf for rate in throughput.values()):
        raise InputError(f"throughput must be positive votes per second, got {throughput}.")
    try:
        recommendation = find_recommendation(runs, requirements, throughput)
    except NoRecommendationError as error:
        warnings.warn(str(error), stacklevel=2)
        return None
    for reason in list_unusable_runs(runs, requirements, throughput):
        warnings.warn(reason, stacklevel=2)
    return add_neighboring_budgets(recommendation, runs, requirements, throughput)


def find_recommendation(
    runs: Sequence[Run], requirements: Requirements, throughput: Throughput
) -> Recommendation:
    """Do the work of `recommend_sigma`, for callers that show the reason for no answer.

    Args:
        runs: Runs on one data set, with the noise of `requirements`.
        requirements: What the choice must meet.
        throughput: Votes per second, for the model names where it is known.

    Returns:
        The recommendation with its runner-up, but without `larger_budget` and `smaller_budget`.

    Raises:
        NoRecommendationError: If no run meets `requirements`.
    """
    if len(groups := group_comparable(runs, lambda run: run)) > 1:
        names = ", ".join(f"{group[0].model!r} on {group[0].data!r}" for group in groups)
        raise InputError(f"Expected runs on one data set, got {len(groups)} data sets: {names}.")
    best = _select_run(runs, requirements, throughput)
    if runner_up := best.runner_up:
        best = replace(best, runner_up_gap=compare_results(best.ranking[0], runner_up, best.radius))
    return best


def add_neighboring_budgets(
    best: Recommendation, runs: Sequence[Run], requirements: Requirements, throughput: Throughput
) -> Recommendation:
    """Repeat a choice with ten times and with a tenth of its votes and time, at its radius.

    Args:
        best: The result of `find_recommendation` for the other arguments.
        runs: As for `find_recommendation`.
        requirements: As for `find_recommendation`.
        throughput: As for `find_recommendation`.

    Returns:
        `best` with its `larger_budget` and `smaller_budget`.
    """

    def select_with_budget(factor: float) -> Recommendation | None:
        limit = requirements.max_seconds
        scaled = replace(
            requirements,
            radius=best.radius,
            n=min(max(round(factor * best.n), 1), MAX_VOTES),
            max_seconds=limit and factor * limit,
        )
        with suppress(NoRecommendationError):
            return _select_run(runs, scaled, throughput)
        return None

    larger = select_with_budget(10)
    return replace(
        best,
        larger_budget=larger if larger and larger.n > best.n else None,
        smaller_budget=select_with_budget(0.1),
    )


def list_unusable_runs(
    runs: Iterable[Run], requirements: Requirements, throughput: Throughput
) -> list[str]:
    """Explain which runs lack what a recommendation needs.

    Args:
        runs: The runs to check.
        requirements: What the choice must meet.
        throughput: Votes per second, for the model names where it is known.

    Returns:
        One sentence per model and reason.
    """
    sentences = (
        f"{run.model or 'A run'} cannot be used: {reason}."
        for run in runs
        if (reason := _find_unusable_reason(run, requirements, throughput))
    )
    return list(dict.fromkeys(sentences))


def list_candidates(
    runs: Iterable[Run], requirements: Requirements, throughput: Throughput
) -> list[RunResult]:
    """Compute each usable run's radii at the largest n within the limits on votes and time.

    Args:
        runs: The runs to choose from.
        requirements: The limits, the confidence and the bound.
        throughput: Votes per second, for the model names where it is known.

    Returns:
        The results in order of σ. A run whose every budget exceeds the limits is omitted.
    """
    results = []
    for run in sorted(runs, key=lambda run: run.sigma or 0):
        if _find_unusable_reason(run, requirements, throughput):
            continue
        limit = requirements.max_seconds
        max_votes = limit * throughput[run.model] if limit else math.inf
        budgets = (n for n in reversed(_list_budgets(run)) if n <= requirements.n)
        n = next((n for n in budgets if _compute_mean_votes(run, n) <= max_votes), None)
        if n and run.budgets:
            confidence, bound = requirements.confidence, requirements.bound
            results.append(compute_run_result(run, n=n, confidence=confidence, bound=bound))
        elif n:
            results.append(compute_run_result(run))
    return results


def _load_pretrained_runs(data: str) -> list[Run]:
    data_by_model = {model: read_card(model).data for model in list_recorded_models()}
    check_choice("data set", data, dict.fromkeys(data_by_model.values()))
    models = (model for model, model_data in data_by_model.items() if model_data == data)
    return [run for model in models for run in shipped_runs(model)]


def _compute_mean_votes(run: Run, n: int) -> float:
    """Return the mean votes per image at budget `n`, or `n` if the file does not record them."""
    return run.compute_mean_votes(n) or float(n)


def _list_budgets(run: Run) -> list[int]:
    return run.budgets or [run.n or MAX_VOTES]


def _find_unusable_reason(
    run: Run, requirements: Requirements, throughput: Throughput
) -> str | None:
    if run.sigma is None or not (run.budgets or run.target_radii):
        return "its file has radii, but not the σ and the votes behind them"
    if len(run.idx) < 2:
        return "it has only one image"
    if requirements.max_seconds and run.model not in throughput:
        return "its speed on this machine is unknown, so the time limit cannot be checked"
    if run.budgets:
        return None
    # The votes of a `--radius` run stopped as soon as its own question was decided.
    required_radii = [requirements.radius, *([0] if requirements.natural else [])]
    if not all(
        r is not None and np.isclose(run.target_radii, r, rtol=1e-4).any() for r in required_radii
    ):
        return f"it was evaluated only at radius {', '.join(map('{:g}'.format, run.target_radii))}"
    if (run.confidence or 0) < requirements.confidence:
        return f"it was evaluated only at {100 * (run.confidence or 0):g}% confidence"
    if requirements.bound not in ("best", compute_run_result(run).bound):
        return f"it was evaluated only with the bound “{run.bound}”"
    if _list_budgets(run)[0] > requirements.n:
        return f"it was evaluated only with n = {run.n:,}"
    return None


def _select_run(
    runs: Sequence[Run], requirements: Requirements, throughput: Throughput
) -> Recommendation:
    candidates = list_candidates(runs, requirements, throughput)
    if not candidates:
        raise NoRecommendationError(_describe_unmet_limit(runs, requirements, throughput))
    eligible = _apply_accuracy_floor(candidates, requirements.natural or 0)
    radius = _resolve_radius(eligible, requirements)
    ranking = rank_results(eligible, radius)
    run, n, confidence = ranking[0].run, ranking[0].n, ranking[0].confidence
    assert run.sigma and n and confidence
    certified, natural = (
        estimate_held_out_accuracy(eligible, radius),
        ranking[0].compute_accuracy(0),
    )
    lower, upper = compute_wilson_interval([certified, natural], len(run.idx))
    mean_votes = _compute_mean_votes(run, n)
    return Recommendation(
        model=run.model,
        sigma=run.sigma,
        n=n,
        radius=radius,
        certified=certified,
        certified_band=(float(lower[0]), float(upper[0])),
        natural=natural,
        natural_band=(float(lower[1]), float(upper[1])),
        images=len(run.idx),
        confidence=confidence,
        mean_votes=mean_votes,
        seconds=mean_votes / throughput[run.model] if run.model in throughput else None,
        majority_fraction=float(np.unique_counts(run.label).counts.max() / len(run.label)),
        ranking=tuple(ranking),
    )


def _describe_unmet_limit(
    runs: Sequence[Run], requirements: Requirements, throughput: Throughput
) -> str:
    usable = [run for run in runs if not _find_unusable_reason(run, requirements, throughput)]
    if not usable:
        reasons = list_unusable_runs(runs, requirements, throughput)
        return " ".join(reasons) or f"There are no records with {requirements.noise.title()} noise."
    smallest_n = min(_list_budgets(run)[0] for run in usable)
    if smallest_n > requirements.n:
        return f"No records have n of {requirements.n:,} or less. The smallest is {smallest_n:,}."
    seconds = min(
        _compute_mean_votes(run, _list_budgets(run)[0]) / throughput[run.model] for run in usable
    )
    return (
        f"No recorded setting takes {requirements.max_seconds:g} s an image or less. "
        f"The fastest takes {seconds:.2g} s."
    )


def _apply_accuracy_floor(candidates: Sequence[RunResult], floor: float) -> list[RunResult]:
    # The tolerance keeps an accuracy that equals the floor from failing by rounding.
    eligible = [result for result in candidates if result.compute_accuracy(0) >= floor - 1e-9]
    if not eligible:
        closest = max(candidates, key=lambda result: result.compute_accuracy(0))
        raise NoRecommendationError(
            f"No recorded σ reaches {100 * floor:g}% natural accuracy. The highest is "
            f"{closest.compute_accuracy(0):.1%}, from {describe_result(closest)}."
        )
    return eligible


def _resolve_radius(eligible: Sequence[RunResult], requirements: Requirements) -> float:
    """Return the required radius, or else the largest median radius, if some run certifies it."""
    if requirements.radius is None:
        median = max(float(np.quantile(each.radii, 0.5, method="higher")) for each in eligible)
        if median <= 0:
            raise NoRecommendationError("No recorded σ certifies half of the images at any radius.")
        return float(Context(3, ROUND_DOWN).create_decimal(repr(median)))
    closest = max(eligible, key=lambda result: result.radii.max())
    if closest.radii.max() < requirements.radius:
        floor = requirements.natural
        condition = f" and keeps {100 * floor:g}% natural accuracy" if floor else ""
        reason = f"No recorded σ certifies radius {requirements.radius:.3g}{condition}."
        if closest.radii.max() > 0:
            reason += (
                f" The largest radius of any image is {closest.radii.max():.3g}, "
                f"from {describe_result(closest)}."
            )
        raise NoRecommendationError(reason)
    return requirements.radius
