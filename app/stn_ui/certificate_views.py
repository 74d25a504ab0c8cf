"""Views of one certificate: its votes, its radii, its best α and its growth with n."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stn_core.certificates.certificate import Certificate, get_top_two_counts
from stn_core.certificates.radii import compute_renyi_radius_at_order, compute_unit_radii
from stn_core.certificates.sample_size import compute_bounds_like, compute_max_radius
from stn_core.data.base import Pixels, scale_to_unit_range
from stn_core.reporting import palette
from stn_core.reporting.example_perturbations import (
    make_dense_perturbation,
    make_patch_perturbation,
)
from stn_core.reporting.figures import (
    Figure,
    Spec,
    build_figure,
    make_axis,
    make_line_trace,
    make_votes_axis,
)
from stn_core.reporting.messages import BOUND_NAMES, NORM_NAMES, format_radius
from stn_ui import markup
from stn_ui.markup import Bar, Tile
from stn_ui.peak_chart import CHART_HEIGHT, Axis, format_peak_chart

_MAX_ORDER = 3
_MAX_CLASSES_IN_INDEX_ORDER = 10


def format_noisy_copies(
    pixels: Pixels, copies: NDArray[np.float32], votes: Sequence[int], classes: Sequence[str]
) -> str:
    """Format the image, and beside it noisy `copies`, each with its vote."""
    tiles = [Tile(pixels, "no noise", "The image being certified", marked=True)]
    tiles += [
        Tile(copy, classes[vote], f"A noisy copy, on which the vote is {classes[vote]}")
        for copy, vote in zip(copies, votes, strict=False)
    ]
    return markup.format_image_strip(tiles, kind="single")


def format_count_bars(
    counts: Sequence[int], classes: Sequence[str], limits: Sequence[float] = (), most: int = 10
) -> str:
    """Format a bar for each of the `most` leading classes, and one for all others.

    Args:
        counts: The votes for each class.
        classes: The class names. Up to 10 are shown in index order, and more by rank.
        limits: The tick marks of the leading classes, by rank.
        most: The largest number of named bars.
    """
    ranked, n = sorted(range(len(classes)), key=lambda index: -counts[index]), sum(counts)
    ticks = dict(zip(ranked, limits, strict=False))
    shown = sorted(ranked[:most])
    if len(classes) > _MAX_CLASSES_IN_INDEX_ORDER:
        shown = [index for index in ranked[:most] if counts[index]]
    rows = [
        Bar(
            classes[index],
            counts[index] / n,
            f"{counts[index]:,}",
            palette.SKY if index == ranked[0] else palette.GRAY,
            ticks.get(index),
        )
        for index in shown
    ]
    if len(classes) > most:
        other_count = sum(counts[index] for index in ranked[most:])
        rows.append(Bar("others", other_count / n, f"{other_count:,}", palette.GRAY))
    return markup.format_bars("Votes for each class", rows)


def format_vote_bars(certificate: Certificate, classes: Sequence[str]) -> str:
    """Format the vote distribution, with the two confidence bounds as ticks."""
    p1_lower, p2_upper = certificate.p1_lower, certificate.p2_upper
    most = 10 if len(classes) <= 10 else 6
    # Each bound is rounded in its conservative direction.
    lower, upper = np.floor(p1_lower * 1e4) / 1e4, np.ceil(p2_upper * 1e4) / 1e4
    return format_count_bars(
        certificate.counts, classes, [p1_lower, p2_upper], most
    ) + markup.format_note(
        f"Ticks: the leader's true share is at least {lower:.2%}, any rival's at most {upper:.2%}."
    )


def format_radius_bars(certificate: Certificate, fixed_n: Certificate | None = None) -> str:
    """Format each bound's radius against the largest that `certificate.n` votes can give.

    Args:
        certificate: An any-time certificate.
        fixed_n: The same votes under the fixed-n rule, to be quoted as a comparison.
    """
    n, radii = certificate.n, certificate.radii
    max_radii = {bound: float(compute_max_radius(certificate, n, bound)) for bound in radii}
    width = 1.02 * max(max_radii.values()) or 1
    rows = [
        Bar(
            BOUND_NAMES[bound],
            radius / width,
            format_radius(radius),
            palette.get_bound_color(bound),
            max_radii[bound] / width,
        )
        for bound, radius in radii.items()
    ]
    html = markup.format_bars("Certified radius by bound", rows, kind="thick compact")
    html += markup.format_note(f"All hold at once. Ticks: the most that {n:,} votes can certify.")
    if fixed_n is None:
        return html
    return html + markup.format_note(
        "For comparison only: with n fixed in advance, as in the paper, Rényi would give "
        f"{format_radius(fixed_n.radii['renyi'])}."
    )


def make_radius_axis(norm: str, **keywords: object) -> Spec:
    """Make an axis for a radius in `norm`."""
    return make_axis(f"{NORM_NAMES[norm]} radius (pixel range = 1)", hoverformat=".3f", **keywords)


def format_radius_by_order(certificate: Certificate) -> str:
    """Format a chart of the Rényi radius against α, or the reason why there is no best α."""
    best_order, best_radius = certificate.alpha, certificate.radii["renyi"]
    if best_order is None:
        text = "No α gives a radius until the votes have a clear winner."
        if certificate.noise == "laplace":
            text = "Under Laplace noise the bound uses α → ∞, so there is nothing to choose."
        return markup.format_placeholder(text, CHART_HEIGHT)
    orders = np.union1d(1 + (_MAX_ORDER - 1) * np.linspace(0, 1, 80) ** 2, [best_order])
    unit_radii = compute_renyi_radius_at_order(certificate.p1_lower, certificate.p2_upper, orders)
    radii = certificate.sigma * unit_radii
    span = best_radius - radii.min()
    return format_peak_chart(
        orders,
        radii,
        Axis("Rényi order α", 0.95, _MAX_ORDER),
        Axis("ℓ₂ radius", best_radius - 1.1 * span, best_radius + 0.3 * span),
        color=palette.BLUE,
        label=f"best α = {best_order:.2f}",
        alt=f"Radius against α, with its peak of {best_radius:.3f} at α = {best_order:.2f}",
    ) + markup.format_note("Every α gives a true radius. STN takes the largest.")


def plot_radius_by_votes(certificate: Certificate, history: NDArray[np.int64]) -> Figure:
    """Plot each radius against n, from the cumulative counts in the rows of `history`."""
    vote_counts = history.sum(axis=1)
    bounds = compute_bounds_like(certificate, *get_top_two_counts(history), vote_counts)
    traces = [
        make_line_trace(
            BOUND_NAMES[bound],
            vote_counts,
            certificate.sigma * compute_unit_radii(bounds, certificate.noise, bound),
            palette.get_bound_color(bound),
        )
        for bound in certificate.radii
    ]
    grid = np.geomspace(1, max(100_000, certificate.n), 60).round()
    max_radii = compute_max_radius(certificate, grid)
    traces.append(make_line_trace("Unanimous votes", grid, max_radii, palette.GRAY, "dot"))
    return build_figure(
        traces, make_votes_axis(), make_radius_axis(certificate.norm, rangemode="tozero")
    )


def format_example_perturbations(certificate: Certificate, pixels: Pixels) -> str:
    """Format the image with two perturbations whose norm is the Rényi radius."""
    image, radius = scale_to_unit_range(pixels), certificate.radii["renyi"]
    order = 2 if certificate.norm == "l2" else 1
    dense, step = make_dense_perturbation(image, radius, order)
    patch, count = make_patch_perturbation(image, radius, order)
    tiles = [
        Tile(pixels, "The image", "The image being certified"),
        Tile(dense, f"Every pixel, by {format_radius(255 * step)}/255", "The change spread out"),
        Tile(patch, f"All of it in {count} pixel{'s' * (count > 1)}", "The change in one spot"),
    ]
    return markup.format_image_strip(tiles, 160) + markup.format_note(
        f"Two changes of {NORM_NAMES[certificate.norm]} size {format_radius(radius)}. The "
        "certificate covers every change below that size, including those an attacker would choose."
    )
