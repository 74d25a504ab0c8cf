"""Plotly building blocks that all charts share: traces, axes, margins and legend.

Traces and axes are plain dictionaries, because one `Figure(data, layout)` call is several times
faster than `add_trace`. In each function, `overrides` are Plotly properties that replace defaults.
"""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from plotly.graph_objects import Figure as Figure

from stn_core.reporting import palette

Spec = dict[str, Any]
# Margins in pixels that fit tick labels and axis titles, so Plotly needs no second layout pass.
AXIS_MARGINS = {"l": 72, "r": 20, "t": 10, "b": 60}


def make_line_trace(
    name: str, x: ArrayLike, y: ArrayLike, color: str, dash: str = "solid", **overrides: Any
) -> Spec:
    """Return a line trace. `name` is escaped, so Plotly does not interpret it as HTML."""
    return {
        "type": "scatter",
        "mode": "lines",
        "name": escape(name, quote=False),
        "x": np.asarray(x),
        "y": np.asarray(y),
        "line": {"color": color, "dash": dash, "width": 2.5},
    } | overrides


def make_marker_trace(
    name: str, x: ArrayLike, y: ArrayLike, color: str, symbol: str = "circle", **overrides: Any
) -> Spec:
    """Return a trace of unconnected markers. `symbol` is a Plotly marker symbol."""
    marker = {"color": color, "symbol": symbol, "size": 11}
    return make_line_trace(name, x, y, color, mode="markers", marker=marker) | overrides


def make_band_trace(x: ArrayLike, lower: ArrayLike, upper: ArrayLike, color: str) -> Spec:
    """Return a translucent band between `lower` and `upper`, without legend entry or hover."""
    outline_x, outline_y = np.r_[x, np.flip(x)], np.r_[lower, np.flip(upper)]
    fill: Spec = {"fill": "toself", "fillcolor": palette.to_rgba(color), "line": {"width": 0}}
    return make_line_trace(
        "", outline_x, outline_y, color, showlegend=False, hoverinfo="skip", **fill
    )


def make_circle_trace(
    name: str, center: Sequence[float], radius: float, color: str, dash: str = "solid"
) -> Spec:
    """Return a circle of `radius` around `center`, in data coordinates."""
    angles = np.linspace(0, 2 * np.pi, 65)
    x, y = center[0] + radius * np.cos(angles), center[1] + radius * np.sin(angles)
    return make_line_trace(name, x, y, color, dash, hoverinfo="skip")


def make_region_trace(x: ArrayLike, y: ArrayLike, mask: ArrayLike, **overrides: Any) -> Spec:
    """Return a heatmap of two decision regions: orange where `mask` is true, else blue."""
    false_color = palette.to_rgba(palette.SKY, 0.3)
    true_color = palette.to_rgba(palette.ORANGE, 0.4)
    return {
        "type": "heatmap",
        "x": np.asarray(x).tolist(),
        "y": np.asarray(y).tolist(),
        "z": np.asarray(mask, dtype=np.uint8),
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, false_color], [1, true_color]],
        "showscale": False,
    } | overrides


def make_vertical_line(x: float) -> Spec:
    """Return a dotted full-height line at `x`, for a layout's `shapes`."""
    style = {"color": palette.GRAY, "dash": "dot", "width": 1}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": style}


def make_axis(title: str, **overrides: Any) -> Spec:
    """Return a titled axis with zoom disabled."""
    return {"title": {"text": title}, "fixedrange": True, "automargin": True} | overrides


def make_percent_axis(title: str) -> Spec:
    """Return an axis that shows fractions in [0, 1] as percentages."""
    return make_axis(title, range=[0, 1.02], tickformat=".0%", hoverformat=".1%")


def make_votes_axis() -> Spec:
    """Return a logarithmic axis for the vote count n."""
    return make_axis("Votes n", type="log", dtick=1, tickformat=",")


def build_figure(
    traces: Sequence[Spec], x_axis: Spec, y_axis: Spec, height: int = 290, **overrides: Any
) -> Figure:
    """Assemble a figure with the shared layout.

    Args:
        traces: Traces in drawing order.
        x_axis: The horizontal axis, from `make_axis`.
        y_axis: The vertical axis.
        height: Height in pixels.
        overrides: Layout properties that replace the defaults.

    Returns:
        A figure with a horizontal legend above the plot area.
    """
    layout = {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "height": height,
        "margin": {"l": 0, "r": 10, "t": 10, "b": 0},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0},
        "hoverlabel": {"namelength": -1},
    }
    return Figure(data=list(traces), layout=layout | overrides)
