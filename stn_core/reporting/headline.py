"""A certificate's headline in the app, which leads with STN's own Rényi radius."""

from collections.abc import Sequence

from stn_core.certificates.certificate import Certificate
from stn_core.reporting.messages import (
    NORM_NAMES,
    format_certificate,
    format_percent,
    format_radius,
)


def format_headline(certificate: Certificate, classes: Sequence[str]) -> str:
    """Format the label and the Rényi radius, with Cohen's beside it if the noise has one.

    Args:
        certificate: The certificate, which may be an abstention.
        classes: The class names.

    Returns:
        One sentence.
    """
    if certificate.label is None:
        return "The smoothed classifier abstains."
    radii = certificate.radii
    cohen = f" ({format_radius(radii['cohen'])} by Cohen's)" if "cohen" in radii else ""
    return (
        f"“{classes[certificate.label]}” is certified to {NORM_NAMES[certificate.norm]} radius "
        f"{format_radius(radii['renyi'])} by STN's Rényi bound{cohen}."
    )


def format_headline_explanation(
    certificate: Certificate,
    classes: Sequence[str],
    base_label: int | None,
    true_label: int | None,
) -> str:
    """Format what the headline means, or why the classifier abstains.

    Args:
        certificate: The certificate, which may be an abstention.
        classes: The class names.
        base_label: The base classifier's label for the image without noise, or None to omit it.
        true_label: The image's class, or None if it is unknown.

    Returns:
        One or more sentences.
    """
    base = ""
    if base_label is not None:
        base = f" Without noise, the base classifier says “{classes[base_label]}”."
    if certificate.label is None:
        reason = format_certificate(certificate, classes).partition(". ")[2]
        return reason + base
    text = (
        "No smaller change can alter the smoothed classifier's answer "
        f"({format_percent(certificate.confidence)} confidence).{base}"
    )
    if true_label is None or true_label == certificate.label:
        return text
    return f"{text} The true class is “{classes[true_label]}”: certified means stable, not right."
