"""Describe the protocol behind a certified accuracy: data, σ, n, confidence and bound."""

from collections.abc import Sequence
from typing import NamedTuple

from stn_core.certificates.radii import BOUND_NAMES
from stn_core.evaluation.comparison import Curve, RunResult
from stn_core.reporting.messages import NORM_NAMES, format_percent
from stn_core.validation import Noise

NORM_BY_NOISE: dict[Noise, str] = {"gaussian": NORM_NAMES["l2"], "laplace": NORM_NAMES["l1"]}


class Protocol(NamedTuple):
    """A phrase for each part of a protocol, or "" where there is nothing to say."""

    sigma: str
    bound: str
    n: str
    confidence: str
    images: str
    noise: str
    target_radii: str


def describe_protocol(results: Sequence[RunResult]) -> Protocol:
    """Describe one run, or the runs of an envelope.

    Args:
        results: At least one result.

    Returns:
        The phrases. A part that a file does not state is said to be unstated.
    """
    sigmas = sorted({result.run.sigma for result in results if result.run.sigma})
    budgets = sorted({result.n for result in results if result.n})
    confidences = sorted({result.confidence for result in results if result.confidence})
    bounds = sorted({result.bound for result in results if result.bound})
    image_counts = sorted({len(result.radii) for result in results})
    target_radii = sorted({radius for result in results for radius in result.run.target_radii})
    sigma = f"σ = {sigmas[0]:.3g}" if sigmas else "σ unstated"
    bound_names = " or ".join(BOUND_NAMES.get(bound, "tightest") for bound in bounds)
    return Protocol(
        sigma="best σ at each radius" if len(sigmas) > 1 else sigma,
        bound=f"{bound_names} bound" if bounds else "the file's own radii",
        n=f"n = {_format_range(budgets)}" if budgets else "n unstated",
        confidence=(
            f"{format_percent(confidences[0])} confidence" if confidences else "confidence unstated"
        ),
        images=f"{_format_range(image_counts)} images",
        noise="Laplace noise (ℓ₁)" if results[0].run.noise == "laplace" else "",
        target_radii=(
            f"evaluated for radius {', '.join(map('{:.3g}'.format, target_radii))} only"
            if target_radii
            else ""
        ),
    )


def format_protocol(results: Sequence[RunResult]) -> str:
    """Return the whole protocol of `results` as one phrase."""
    return ", ".join(filter(None, describe_protocol(results)))


def split_protocols(curves: Sequence[Curve]) -> tuple[str, list[str]]:
    """Separate what all curves share from what each must state itself.

    Args:
        curves: At least one curve, each with results.

    Returns:
        The shared protocol, for a caption, and a label for each curve: its name, followed by the
        parts of its protocol that are not shared.
    """
    protocols = [describe_protocol(curve.results) for curve in curves]
    shared = [part for part in protocols[0] if part and all(part in each for each in protocols)]
    labels = []
    for curve, protocol in zip(curves, protocols, strict=True):
        omitted = ("", f"{curve.name} bound", *shared)
        parts = ", ".join(part for part in protocol if part not in omitted)
        labels.append(f"{curve.name} ({parts})" if parts else curve.name)
    return ", ".join(shared), labels


def _format_range(values: Sequence[int]) -> str:
    return f"{values[0]:,}" if len(values) == 1 else f"{values[0]:,} to {values[-1]:,}"
