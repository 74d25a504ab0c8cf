"""A static line chart in HTML, with its maximum marked. It renders with each batch of votes.

Plotly takes longer to load and to draw than a small network takes to vote.
"""

import math
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stn_ui.markup import to_data_url

CHART_HEIGHT = 225
_MAX_TICK_COUNT = 5
_LINE_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1" preserveAspectRatio="none">'
    '<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2.5" '
    'vector-effect="non-scaling-stroke"/></svg>'
)


@dataclass(frozen=True)
class Axis:
    """A linear axis from `low` to `high`."""

    title: str
    low: float
    high: float

    def normalize_values(self, values: ArrayLike) -> NDArray[np.float64]:
        """Map `values` to fractions of the axis length."""
        return (np.asarray(values, np.float64) - self.low) / (self.high - self.low)

    def list_ticks(self) -> list[float]:
        """Return the multiples on the axis of a step that is 1, 2 or 5 times a power of 10."""
        min_step = (self.high - self.low) / _MAX_TICK_COUNT
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
        indices = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [round(index * step, 10) for index in indices]


def format_peak_chart(
    x: ArrayLike, y: ArrayLike, x_axis: Axis, y_axis: Axis, *, color: str, label: str, alt: str
) -> str:
    """Format the line through (`x`, `y`), with a marker and `label` at the largest `y`."""
    lefts, tops = x_axis.normalize_values(x), 1 - y_axis.normalize_values(y)
    points = " ".join(f"{left:.4f},{top:.4f}" for left, top in zip(lefts, tops, strict=True))
    # Streamlit's sanitizer removes inline SVG, so the line is an image.
    line = to_data_url(_LINE_SVG.format(points=points, color=color).encode(), "image/svg+xml")
    ticks = [
        f'<span class="{name}-tick" style="{side}:{axis.normalize_values(tick):.2%}">'
        f"<span>{tick:g}</span></span>"
        for name, side, axis in (("x", "left", x_axis), ("y", "bottom", y_axis))
        for tick in axis.list_ticks()
    ]
    peak = tops.argmin()
    return (
        f'<div class="stn-chart" style="height:{CHART_HEIGHT}px" role="img" '
        f'aria-label="{escape(alt)}">'
        f'<span class="y-title">{escape(y_axis.title)}</span><div class="plot">{"".join(ticks)}'
        f'<img src="{line}" alt="">'
        f'<span class="peak" style="left:{lefts[peak]:.2%};top:{tops[peak]:.2%};'
        f'background:{color}"><span>{escape(label)}</span></span></div>'
        f'<span class="x-title">{escape(x_axis.title)}</span></div>'
    )
