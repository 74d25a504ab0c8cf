"""Formats certificates as plain English sentences, for the command line and the app."""

from collections.abc import Sequence
from decimal import ROUND_DOWN, Context

from stn_core.certificates.certificate import Certificate
from stn_core.certificates.radii import BOUND_NAMES as BOUND_NAMES
from stn_core.certificates.sample_size import (
    compute_max_radius,
    decide_radius,
    estimate_required_votes,
)

NORM_NAMES = {"l1": "ℓ₁", "l2": "ℓ₂", "linf": "ℓ∞"}


def format_radius(radius: float) -> str:
    """Format `radius` to three significant digits, rounded down so that it is still certified."""
    return format(Context(3, ROUND_DOWN).create_decimal(repr(float(radius))).normalize(), "f")


def format_percent(confidence: float) -> str:
    """Format the probability `confidence` as a percentage, without rounding 99.99% to 100%."""
    return f"{100 * confidence:.10g}%"


def format_certificate(certificate: Certificate, classes: Sequence[str]) -> str:
    """State the label and the largest radius, or the reason for an abstention.

    Args:
        certificate: The certificate.
        classes: The class names, in index order.

    Returns:
        One or more sentences.
    """
    if certificate.label is None:
        return f"The smoothed classifier abstains. {_describe_abstention(certificate, classes)}"
    return (
        f"The smoothed classifier says “{classes[certificate.label]}”, and no change smaller than "
        f"{format_radius(certificate.radius)} in {NORM_NAMES[certificate.norm]} can alter that "
        f"({format_percent(certificate.confidence)} confidence, {certificate.n:,} votes)."
    )


def format_base_prediction(
    certificate: Certificate, base_label: int, classes: Sequence[str]
) -> str:
    """State the base classifier's label, and that it is not certified if it differs.

    Args:
        certificate: The smoothed classifier's certificate.
        base_label: The base classifier's label for the image without noise.
        classes: The class names, in index order.

    Returns:
        One or two sentences.
    """
    text = f"Without noise, the base classifier says “{classes[base_label]}”."
    if certificate.label in (None, base_label):
        return text
    return f"{text} The certificate is for the smoothed classifier alone."


def format_certificate_details(certificate: Certificate) -> str:
    """List the radius of each bound in `certificate`, and the best Rényi order."""
    radii = ", ".join(
        f"{BOUND_NAMES[bound]} {format_radius(radius)}"
        for bound, radius in certificate.radii.items()
    )
    order = "" if certificate.alpha is None else f"; best α {certificate.alpha:.3f}"
    return f"{radii}{order}."


def format_provenance(certificate: Certificate, model_name: str, num_classes: int) -> str:
    """Name the model, engine and seed that reproduce the votes of `certificate`."""
    return (
        f"{model_name} ({num_classes:,} classes) voted in {certificate.precision} on "
        f"{certificate.device}, with seed {certificate.seed}."
    )


def format_radius_decision(certificate: Certificate, radius: float) -> str:
    """State whether the certified radius reaches `radius`.

    Args:
        certificate: An any-time certificate.
        radius: The target radius.

    Returns:
        Sentences that begin with "Yes:", "No:" or "Undecided:".
    """
    decision, n = decide_radius(certificate, radius), certificate.n
    if decision:
        return f"Yes: the radius is at least {radius:g}. That took {n:,} votes."
    if decision is False:
        return f"No: at this σ, no number of votes would certify {radius:g}. That took {n:,} votes."
    max_radius = float(compute_max_radius(certificate, n))
    if max_radius < radius:
        return (
            f"Undecided: {n:,} votes can certify at most {format_radius(max_radius)} at this σ, "
            f"not {radius:g}. Raise σ or n."
        )
    return f"Undecided: after {n:,} votes, the radius may be above or below {radius:g}. Raise n."


def _describe_abstention(certificate: Certificate, classes: Sequence[str]) -> str:
    counts, confidence = certificate.counts, format_percent(certificate.confidence)
    top_class, runner_up = sorted(range(len(counts)), key=lambda index: -counts[index])[:2]
    required_votes = estimate_required_votes(certificate)
    if counts[runner_up] == 0:
        return (
            f"Every vote is for “{classes[top_class]}”, but n = {certificate.n:,} is too few for "
            f"{confidence} confidence. It takes {required_votes:,} unanimous votes."
        )
    comparison = (
        f"“{classes[top_class]}” has {counts[top_class]:,} votes and “{classes[runner_up]}” has "
        f"{counts[runner_up]:,}, too close to call at {confidence} confidence."
    )
    if required_votes is None:
        return f"{comparison} Try a smaller σ, or more votes."
    return (
        f"{comparison} If that split holds, about {required_votes:,} votes would settle it. "
        "Or try a smaller σ."
    )
