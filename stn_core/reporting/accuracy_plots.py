"""Certified accuracy against radius, as a Plotly figure for papers, notebooks and the app."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from itertools import cycle

import numpy as np

from stn_core.certificates.confidence_bounds import Floats
from stn_core.evaluation.comparison import Curve
from stn_core.evaluation.curves import compute_wilson_interval
from stn_core.evaluation.published import PublishedResult
from stn_core.evaluation.reader import Run
from stn_core.reporting import palette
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
from stn_core.reporting.protocols import NORM_BY_NOISE, format_protocol, split_protocols
from stn_core.reporting.tables import compute_run_results

_SYMBOLS = "star square-open diamond-open cross x triangle-up triangle-down pentagon hexagram"
_GRID_POINTS = 200
_HOVER_WIDTH = 48


def plot_certified_accuracy(
    runs: Run | Iterable[Run],
    *,
    n: int | None = None,
    confidence: float | None = None,
    bound: str | None = None,
) -> Figure:
    """Plot certified accuracy against radius, with a curve and a 95% band for each run.

    Args:
        runs: Records from `read_records` or `shipped_runs`.
        n: A recorded vote budget. By default each run's largest.
        confidence: The confidence of each certificate. By default each run's own.
        bound: "renyi", "pixeldp", "cohen" or "best". By default each run's own.

    Returns:
        A Plotly figure. Its title has the protocol that all curves share, and the legend the rest.

    Raises:
        InputError: If an argument cannot apply to one of the runs.
    """
    results = compute_run_results(runs, n=n, confidence=confidence, bound=bound)
    has_several_data_sets = len({result.run.data for result in results} - {""}) > 1
    curves = []
    for number, result in enumerate(results, 1):
        name, data = result.run.model or f"Run {number}", result.run.data
        curves.append(
            Curve(f"{name} on {data}" if data and has_several_data_sets else name, [result])
        )
    figure = build_accuracy_figure(curves, palette.list_distinct_styles(len(curves)))
    return figure.update_layout(
        template="plotly_white",
        title={"text": "Certified accuracy", "subtitle": {"text": split_protocols(curves)[0]}},
        legend={"orientation": "v", "x": 1.02, "y": 1, "yanchor": "top"},
        xaxis_ticks="outside",
        yaxis_ticks="outside",
        margin={"t": 80},
        height=520,
    )


def build_accuracy_figure(
    curves: Sequence[Curve],
    styles: Sequence[tuple[str, str]],
    published: Sequence[PublishedResult] = (),
    marked_radius: float | None = None,
) -> Figure:
    """Build the figure that `plot_certified_accuracy` and the Compare page share.

    Args:
        curves: At least one curve, each with results.
        styles: Each curve's color and dash style.
        published: Results to draw as gray markers.
        marked_radius: Where to draw a vertical line.

    Returns:
        The figure, with explicit axis ranges. Each named trace has its protocol as `meta`.
    """
    results = [result for curve in curves for result in curve.results]
    grid = build_radius_grid([result.radii for result in results], _GRID_POINTS)
    bands, lines = [], []
    for curve, label, (color, dash) in zip(curves, split_protocols(curves)[1], styles, strict=True):
        accuracy = curve.compute_accuracy(grid)
        image_count = min(len(result.radii) for result in curve.results)
        end = np.count_nonzero(accuracy)  # the band stops where the curve reaches 0
        interval = compute_wilson_interval(accuracy[:end], image_count)
        bands.append(make_band_trace(grid[:end], *interval, color))
        hover = _make_hover(curve.name, format_protocol(curve.results))
        lines.append(make_line_trace(label, grid, accuracy, color, dash, **hover))
        bands[-1]["legendgroup"] = lines[-1]["legendgroup"] = str(len(lines))
    markers = list(map(_make_published_trace, published, cycle(_SYMBOLS.split())))
    max_radius = max([grid[-1], *(1.04 * max(result.points) for result in published)])
    norms = " or ".join(dict.fromkeys(NORM_BY_NOISE[result.run.noise] for result in results))
    figure = build_figure(
        [*bands, *lines, *markers],
        make_axis(f"{norms} radius (pixel range = 1)", range=[0, max_radius]),
        make_percent_axis("Certified accuracy"),
        480,
        shapes=[] if marked_radius is None else [make_vertical_line(marked_radius)],
        hoverdistance=40,
        margin=AXIS_MARGINS,
        showlegend=True,
    )
    figure.layout.legend.tracegroupgap = 0
    return figure


def build_radius_grid(radii: Sequence[Floats], max_points: int) -> Floats:
    """Return up to about `max_points` round radii, from 0 to just past the largest of `radii`."""
    max_radius = max(0.01, *(float(each.max()) for each in radii))
    steps = (digit * 10.0**power for power in range(-5, 3) for digit in (1, 2, 5))
    step = min(step for step in steps if step * max_points > max_radius)
    return (step * np.arange(int(max_radius / step) + 2.0)).round(6)


def _make_published_trace(result: PublishedResult, symbol: str) -> Spec:
    name, accuracy = f"Published: {result.name}", np.array(list(result.points.values())) / 100
    hover = _make_hover(name, result.protocol)
    return make_marker_trace(
        name, list(result.points), accuracy, palette.GRAY, symbol, cliponaxis=False, **hover
    )


def _make_hover(name: str, protocol: str) -> Spec:
    lines = [*textwrap.wrap(name, _HOVER_WIDTH), *textwrap.wrap(protocol, _HOVER_WIDTH)]
    # An entity for "%" keeps a name such as "%{x}" from being read as a template variable.
    text = "<br>".join(escape(line, quote=False).replace("%", "&#37;") for line in lines)
    return {
        "meta": protocol,
        "hovertemplate": f"<b>%{{y}} at radius %{{x:.3g}}</b><br>{text}<extra></extra>",
    }
