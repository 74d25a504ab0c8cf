"""Charts of certified accuracy against σ and n, and any chart's data as a CSV download."""

from collections.abc import Callable, Sequence
from html import unescape

import numpy as np
import streamlit as st

from stn_core.evaluation.comparison import RunResult
from stn_core.evaluation.curves import certified_accuracy, compute_wilson_interval
from stn_core.evaluation.records import format_table
from stn_core.reporting import palette
from stn_core.reporting.accuracy_plots import build_radius_grid
from stn_core.reporting.figures import (
    Figure,
    Spec,
    build_figure,
    make_axis,
    make_band_trace,
    make_line_trace,
    make_percent_axis,
    make_vertical_line,
    make_votes_axis,
)
from stn_core.reporting.protocols import NORM_BY_NOISE
from stn_ui.charts import render_chart

_HEATMAP_COLUMNS = 60


def plot_sigma_heatmap(results: Sequence[RunResult], marked_radius: float) -> Figure:
    """Plot certified accuracy with a row for each of one model's σ and a column per radius."""
    radii = build_radius_grid([result.radii for result in results], _HEATMAP_COLUMNS)
    heatmap = {
        "type": "heatmap",
        "x": radii.tolist(),
        "y": [f"{result.run.sigma:.3g}" for result in results],
        "z": [certified_accuracy(result.radii, radii).tolist() for result in results],
        "zmin": 0,
        "zmax": 1,
        "ygap": 2,
        "colorscale": "Viridis",
        "colorbar": {"tickformat": ".0%", "thickness": 12},
        "hovertemplate": "σ = %{y}, radius %{x}: %{z:.1%}<extra></extra>",
    }
    marker = make_vertical_line(marked_radius)
    marker["line"] |= {"color": "white", "width": 2}
    x_axis = make_axis(f"{NORM_BY_NOISE[results[0].run.noise]} radius (pixel range = 1)")
    return build_figure([heatmap], x_axis, make_axis("σ", type="category"), shapes=[marker])


def plot_accuracy_by_sigma(results: Sequence[RunResult], radius: float, marked: float) -> Figure:
    """Plot the accuracies at radius 0 and at `radius` against σ, with a line at `marked`."""
    sigmas = [result.run.sigma or 0 for result in results]
    return _plot_accuracies(sigmas, results, radius, make_axis("σ (pixel range = 1)"), marked)


def plot_accuracy_by_budget(results: Sequence[RunResult], radius: float, marked: int) -> Figure:
    """Plot the accuracies at radius 0 and at `radius` against n, with a line at `marked`."""
    budgets = [result.n or 0 for result in results]
    x_axis = make_votes_axis() | ({"tickvals": budgets} if len(budgets) < 5 else {})
    return _plot_accuracies(budgets, results, radius, x_axis, marked)


def _plot_accuracies(
    x: Sequence[float], results: Sequence[RunResult], radius: float, x_axis: Spec, marked_x: float
) -> Figure:
    natural, certified = np.transpose([certified_accuracy(r.radii, [0, radius]) for r in results])
    image_count = min(len(result.radii) for result in results)
    traces = [
        make_band_trace(x, *compute_wilson_interval(certified, image_count), palette.SKY),
        make_line_trace("Natural", x, natural, palette.GRAY, mode="lines+markers"),
        make_line_trace(
            f"Certified at {radius:.3g}", x, certified, palette.SKY, mode="lines+markers"
        ),
    ]
    shapes = [make_vertical_line(marked_x)]
    return build_figure(traces, x_axis, make_percent_axis("Accuracy"), shapes=shapes)


def format_chart_csv(figure: Figure) -> str:
    """Return every plotted point as CSV.

    A trace's `meta`, if any, is its protocol, and gets a column.
    """
    x_title, y_title = figure.layout.xaxis.title.text, figure.layout.yaxis.title.text
    has_protocols = any(trace.meta for trace in figure.data)
    rows: list[Sequence[object]] = [("series", x_title, y_title, *["protocol"] * has_protocols)]
    for trace in figure.data:
        if trace.type == "heatmap":
            rows = [(y_title, x_title, "Certified accuracy")]
            for sigma, accuracies in zip(trace.y, trace.z, strict=True):
                rows += [(sigma, *point) for point in zip(trace.x, accuracies, strict=True)]
        elif trace.name:
            name, protocol = unescape(trace.name), [trace.meta or ""] * has_protocols
            rows += [(name, *point, *protocol) for point in zip(trace.x, trace.y, strict=True)]
    rounded = ([round(c, 6) if isinstance(c, float) else c for c in row] for row in rows)
    return format_table(rounded, ",")


def render_csv_button(figure: Figure, name: str) -> None:
    """Render a button that downloads the data of `figure` as `name`.csv."""
    render_csv_download("Download CSV", name, lambda: format_chart_csv(figure))


def render_csv_download(label: str, name: str, format_csv: Callable[[], str]) -> None:
    """Render a button that downloads the result of `format_csv` as `name`.csv."""
    st.download_button(
        label,
        lambda: format_csv().encode("utf-8-sig"),  # Excel needs the byte-order mark
        f"{name}.csv",
        "text/csv",
        key=f"{name}_csv",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def render_chart_with_csv(figure: Figure, name: str, alt: str, caption: str) -> None:
    """Render `figure` with a Markdown `caption` and a CSV download. `name` is also its key."""
    render_chart(figure, name, alt)
    st.caption(caption)
    render_csv_button(figure, name)
