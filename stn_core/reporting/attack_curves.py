"""The paper's Figures 3 and 4, robust accuracy against the attack radius, with their text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stn_core.attacks.plan import METHODS
from stn_core.certificates.radii import convert_linf_radius
from stn_core.evaluation.attack_records import (
    PAPER_SIGMA,
    AttackRecord,
    RobustAccuracyCurve,
    load_attack_records,
)
from stn_core.evaluation.curves import certified_accuracy, compute_wilson_interval
from stn_core.evaluation.paired import compare_paired
from stn_core.evaluation.published import PUBLISHED_TRADES
from stn_core.models.card import read_card
from stn_core.reporting import palette
from stn_core.reporting.comparison_messages import format_difference
from stn_core.reporting.figures import (
    AXIS_MARGINS,
    Figure,
    Spec,
    build_figure,
    make_axis,
    make_band_trace,
    make_line_trace,
    make_marker_trace,
    make_percent_axis,
    make_vertical_line,
)
from stn_core.reporting.messages import NORM_NAMES, format_percent
from stn_core.validation import Norm

_SMOOTHED_TITLES = {"stn": "STN", "margin": "Margin"}


@dataclass(frozen=True)
class AttackSeries:
    """One defense in a figure: its display name, color and record."""

    name: str
    color: str
    record: AttackRecord

    def get_white_box_curve(self, norm: Norm) -> RobustAccuracyCurve:
        """Return the white-box curve in `norm`, which every record has."""
        curve = self.record.get_curve(norm, "white")
        assert curve is not None
        return curve


def select_defense_series(data: str) -> list[AttackSeries]:
    """Return Figure 3's defenses for `data`: the smoothed ones at the paper's σ, then TRADES."""
    sigma = PAPER_SIGMA[data]
    series = [
        AttackSeries(f"{title} at σ = {sigma:.2g}", palette.RECIPES[recipe], record)
        for recipe, title in _SMOOTHED_TITLES.items()
        for record in load_attack_records(f"{data}-{recipe}")
        if record.sigma == sigma
    ]
    trades_record = load_attack_records(f"{data}-trades")[0]
    return [*series, AttackSeries("TRADES", palette.RECIPES["trades"], trades_record)]


def select_sigma_series(data: str) -> list[AttackSeries]:
    """Return Figure 4's defenses for `data`: the STN network at each recorded σ."""
    colors = (palette.GRAY, *palette.SEQUENTIAL_COLORS)
    return [
        AttackSeries(f"σ = {record.sigma:.2g}", color, record)
        for record, color in zip(load_attack_records(f"{data}-stn"), colors, strict=False)
    ]


def _get_axis_scale(data: str, norm: Norm) -> int:
    """CIFAR-10's ℓ∞ radii are conventionally given in units of 1/255."""
    return 255 if (data, norm) == ("cifar10", "linf") else 1


def format_epsilon(epsilon: float, data: str, norm: Norm) -> str:
    """Format the attack radius `epsilon` in the unit that is conventional for `data` and `norm`."""
    return f"{epsilon:g}" if _get_axis_scale(data, norm) == 1 else f"{255 * epsilon:.3g}/255"


def format_ranking(
    series: Sequence[AttackSeries], data: str, norm: Norm, epsilon: float
) -> list[str]:
    """Rank the defenses at one radius. A lead is claimed only if a paired test supports it.

    Args:
        series: At least two defenses. The test uses the images that the best two share.
        data: Their data set.
        norm: The attacks' norm.
        epsilon: One of the recorded radii.

    Returns:
        A headline and the sentences that support it.
    """
    masks, indices = {}, {each.name: each.record.idx for each in series}
    for each in series:
        curve = each.get_white_box_curve(norm)
        masks[each.name] = curve.get_robust_mask()[:, curve.sizes.index(epsilon)]
    first, second, *_ = names = sorted(masks, key=lambda name: -masks[name].mean())
    condition = f"Under {NORM_NAMES[norm]} attacks of size {format_epsilon(epsilon, data, norm)}"
    if not epsilon:
        condition = "With no attack"
    accuracies = "; ".join(f"{name} keeps {masks[name].mean():.1%}" for name in names)
    details = f"Of the images, {accuracies}."
    if not masks[first].any():
        return [f"{condition}, no defense keeps any image right."]
    _, first_rows, second_rows = np.intersect1d(
        indices[first], indices[second], return_indices=True
    )
    paired = compare_paired(masks[first][first_rows], masks[second][second_rows])
    difference = format_difference(paired)
    if paired.is_significant and paired.difference > 0:
        headline = f"{condition}, {first} leads: it keeps {masks[first].mean():.1%} right."
        return [headline, details, f"The lead over {second} is {difference}."]
    headline = f"{condition}, {first} and {second} are level within sampling error."
    return [headline, details, f"The two differ by {difference}."]


def format_protocol(series: Sequence[AttackSeries], norm: Norm) -> str:
    """Describe how the curves of `series` in `norm` were measured, from their records."""
    record = max((each.record for each in series), key=lambda record: record.sigma)
    # Format 1 does not list its methods.
    methods = series[0].get_white_box_curve(norm).methods or ["pgd", "cw"][: 1 + (norm == "l2")]
    image_counts = " or ".join(
        f"{count:,}" for count in sorted({len(s.record.idx) for s in series})
    )
    other_steps = "".join(
        f" ({each.record.steps} steps for {each.name})"
        for each in series
        if each.record.steps != record.steps
    )
    return (
        f"Our own attacks on {image_counts} test images, with 95% sampling bands. Solid: "
        f"images that survive {' and '.join(METHODS[name].title for name in methods)} up to that "
        f"size, with {record.steps} steps of {record.samples} noisy copies{other_steps}; a "
        f"stronger attack could only lower it. An abstention after {record.n:,} votes counts as "
        f"wrong. Dotted: proved against every attack, from {record.n:,} votes at "
        f"{format_percent(record.certificate_confidence)} confidence."
    )


def plot_robust_accuracy(
    series: Sequence[AttackSeries],
    data: str,
    norm: Norm,
    marked_epsilon: float,
    *,
    show_black_box: bool = False,
    show_published: bool = False,
) -> Figure:
    """Plot white-box and certified accuracy against the attack radius.

    Args:
        series: The defenses.
        data: Their data set.
        norm: The attacks' norm.
        marked_epsilon: The radius to mark with a vertical line.
        show_black_box: Whether to add the recorded transfer attacks.
        show_published: Whether to add the published TRADES results, which are for ℓ∞.

    Returns:
        The figure.
    """
    scale = _get_axis_scale(data, norm)
    dimension = math.prod(read_card(series[0].record.model).input_shape)
    l2_per_epsilon = convert_linf_radius(1, dimension) if norm == "linf" else 1
    bands: list[Spec] = []
    lines: list[Spec] = []
    for each in series:
        curve, record = each.get_white_box_curve(norm), each.record
        x, accuracy = scale * np.array(curve.sizes), curve.compute_accuracy()
        interval = compute_wilson_interval(accuracy, len(record.idx))
        bands.append(make_band_trace(x, *interval, each.color))
        lines.append(make_line_trace(each.name, x, accuracy, each.color, mode="lines+markers"))
        if show_black_box and (black_box := record.get_curve(norm, "black")):
            x, accuracy = scale * np.array(black_box.sizes), black_box.compute_accuracy()
            lines.append(
                make_line_trace(f"{each.name}, black-box", x, accuracy, each.color, "dash")
            )
        if record.certified:
            radii = np.linspace(0, curve.sizes[-1], 101)
            certified = certified_accuracy(np.array(record.certified), radii * l2_per_epsilon)
            name = f"{each.name}, certified"
            lines.append(make_line_trace(name, scale * radii, certified, each.color, "dot"))
    if show_published:
        published = PUBLISHED_TRADES[data]
        x, percentages = np.array(list(published.points.items())).T
        style: Spec = {"hovertext": published.protocol, "cliponaxis": False}
        name = f"Published: {published.name}"
        lines.append(
            make_marker_trace(name, scale * x, percentages / 100, palette.GRAY, "star", **style)
        )
    unit = "pixel range = 1" if scale == 1 else "in /255"
    return build_figure(
        [*bands, *lines],
        make_axis(f"{NORM_NAMES[norm]} attack size ({unit})"),
        make_percent_axis("Accuracy"),
        480,
        shapes=[make_vertical_line(scale * marked_epsilon)],
        margin=AXIS_MARGINS,
    )
