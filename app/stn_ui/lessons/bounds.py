"""Lesson 4: the Rényi, PixelDP and Cohen radii for the same vote probabilities."""

import numpy as np
import streamlit as st

from stn_core.certificates.radii import BOUND_NAMES, BOUNDS
from stn_core.reporting import palette
from stn_core.reporting.figures import build_figure, make_axis, make_line_trace, make_marker_trace
from stn_core.reporting.messages import format_percent, format_radius
from stn_ui import markup
from stn_ui.charts import render_chart
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel
from stn_ui.live_slider import render_live_slider

_P1_OPTIONS = [0.55, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998]
_P1_OPTIONS += [0.999, 0.9995, 0.9998, 0.9999]
_P1_TICKS = [0.5, 0.9, 0.99, 0.999, 0.9999]


@st.fragment
def _render_panel() -> None:
    panel = create_panel()
    with panel.sliders:
        p1 = render_live_slider("Leader's share p₁", _P1_OPTIONS, "p1", 0.9, format_percent)
    # The horizontal axis is p2 on a reversed logarithmic scale, labeled with p1 = 1 − p2.
    p2_values, traces, radius_texts = np.r_[np.geomspace(0.499, 1e-4, 80), 1 - p1], [], []
    for bound, compute_radius in BOUNDS["gaussian"].items():
        *curve, radius = compute_radius(1 - p2_values, p2_values)
        name, color = BOUND_NAMES[bound], palette.get_bound_color(bound)
        traces.append(make_line_trace(name, p2_values[:-1], curve, color))
        traces.append(make_marker_trace("", [1 - p1], [radius], color, showlegend=False))
        radius_texts.append(f"{name} {format_radius(radius)}σ")
    panel.answer.html(
        markup.format_callout(
            f"With {format_percent(p1)} of the votes: {', '.join(radius_texts)}.",
            "All the other votes go to one runner-up.",
        )
    )
    x_axis = make_axis(
        "Leader's share p₁",
        type="log",
        range=[-0.25, -4.15],
        tickvals=[1 - tick for tick in _P1_TICKS],
        ticktext=[format_percent(tick) for tick in _P1_TICKS],
    )
    y_axis = make_axis("Certified ℓ₂ radius, in σ", range=[0, 4], dtick=0.5)
    with panel.figure:
        chart = build_figure(traces, x_axis, y_axis, 400, hovermode=False)
        render_chart(chart, "bounds", "The three radii against the leader's share of the votes")


LESSON = Lesson(
    topic="Bounds",
    title="Three bounds on the same votes",
    text="A **bound** is a formula that turns the leader's share of the votes, **p₁**, into a "
    "certified radius. **PixelDP** came first, from the mathematics of privacy. The **Rényi** "
    "bound of the last lesson improved on it. **Cohen's** is the largest that any proof from the "
    "shares alone can give.\n\nAll three are true at once, and each is a multiple of the noise σ.",
    exercise="Drag p₁ up to 99.99%, and watch which radii keep growing.",
    question="Which bound gains almost nothing from a majority above 99%, and where does it stop?",
    answer="PixelDP, whose line is flat at about 0.57σ. It borrows a theorem that holds only "
    "while the two clouds of noise are close together, so no majority can take it further. The "
    "other two grow without limit.",
    parameters=("p1",),
    render=_render_panel,
)
