"""Lesson 5: n limits the radius, and optional stopping invalidates a fixed-n confidence bound."""

import numpy as np
import streamlit as st

from stn_core.certificates.certificate import Certificate, certify_votes
from stn_core.certificates.sample_size import compute_max_radius
from stn_core.reporting import palette
from stn_core.reporting.figures import (
    Figure,
    Spec,
    build_figure,
    make_axis,
    make_line_trace,
    make_marker_trace,
)
from stn_core.reporting.messages import format_radius
from stn_core.teaching.peeking import CONFIDENCE, MAX_VOTE_COUNT, compute_false_certificate_rates
from stn_ui import markup
from stn_ui.charts import render_chart
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel
from stn_ui.live_slider import render_live_slider

_VOTE_COUNTS = [*range(10, 100, 5), *range(100, MAX_VOTE_COUNT + 1, 50)]
# The name and color of each curve, by (anytime, peeking).
_CURVES = {
    (False, False): ("Fixed n", palette.GRAY),
    (False, True): ("Peeking", palette.VERMILION),
    (True, True): ("Any time", palette.BLUE),
}


def _make_curve_traces(curve: tuple[bool, bool], values: list[float], n: int) -> list[Spec]:
    name, color = _CURVES[curve]
    marked_value = values[_VOTE_COUNTS.index(n)]
    return [
        make_line_trace(name, _VOTE_COUNTS, values, color),
        make_marker_trace("", [n], [marked_value], color, showlegend=False),
    ]


def _build_chart(traces: list[Spec], y_axis: Spec, **overrides: object) -> Figure:
    ticks = [10, 30, 100, 300, 1000]
    x_axis = make_axis("Votes n", type="log", range=[0.96, 3.06], tickvals=ticks, tickformat=",")
    return build_figure(traces, x_axis, y_axis, 205, hovermode=False, **overrides)


def _build_radius_chart(certificates: list[Certificate], n: int) -> Figure:
    traces = []
    for certificate in certificates:
        radii = compute_max_radius(certificate, _VOTE_COUNTS).tolist()
        traces += _make_curve_traces((certificate.anytime, certificate.anytime), radii, n)
    return _build_chart(traces, make_axis("Largest radius", range=[0, 3], ticksuffix="σ"))


def _build_failure_chart(rates: dict[tuple[bool, bool], list[float]], n: int) -> Figure:
    traces = [trace for curve in rates for trace in _make_curve_traces(curve, rates[curve], n)]
    promise = {
        "type": "line",
        "xref": "paper",
        **{"x0": 0, "x1": 1, "y0": 1 - CONFIDENCE, "y1": 1 - CONFIDENCE},
        "line": {"color": palette.GRAY, "dash": "dot"},
        "label": {"text": "promised: at most 5%", "textposition": "end", "yanchor": "bottom"},
    }
    y_axis = make_axis("False certificates", tickformat=".0%", range=[-0.01, 0.2])
    return _build_chart(traces, y_axis, shapes=[promise])


@st.fragment
def _render_panel() -> None:
    panel = create_panel()
    with panel.sliders:
        n = render_live_slider("Votes n", _VOTE_COUNTS, "vote_count", 20, "{:,}".format)
    fixed, anytime = certificates = [
        certify_votes([n, 0], sigma=1, confidence=CONFIDENCE, anytime=flag)
        for flag in (False, True)
    ]
    indices = np.subtract(_VOTE_COUNTS, 1)
    rates = {
        curve: compute_false_certificate_rates(anytime=curve[0], peeking=curve[1])[indices].tolist()
        for curve in _CURVES
    }
    once, peeking, at_any_time = (values[_VOTE_COUNTS.index(n)] for values in rates.values())
    panel.answer.html(
        markup.format_callout(
            f"{n:,} unanimous votes certify {format_radius(fixed.radius)}σ, or "
            f"{format_radius(anytime.radius)}σ by the any-time rule.",
            f"The fixed-n rule certifies {once:.1%} of ties if you look once, and {peeking:.1%} if "
            f"you peek. The any-time rule certifies {at_any_time:.1%}, even if you peek.",
            kind="open" * (peeking > 1 - CONFIDENCE),
        )
    )
    with panel.figure:
        alt = "The largest possible radius against the number of votes"
        render_chart(_build_radius_chart(certificates, n), "max_radius", alt)
        alt = "How often each rule certifies a tie"
        render_chart(_build_failure_chart(rates, n), "false_certificates", alt)


LESSON = Lesson(
    topic="Counting",
    title="Counting votes honestly",
    text="We never know the leader's true share; we only count n votes. Even if all agree, a rare "
    "runner-up may have been missed. So we use a cautious estimate, a **confidence bound**, and n "
    "caps the radius (upper chart). At 95% **confidence**, at most 5% of runs may give a false "
    "certificate, such as one for an exact tie (lower chart).\n\n"
    "The **fixed-n rule** keeps that promise if n is chosen in advance. But if you **peek** after "
    "every vote and stop at the first certificate, chance gets many tries. The **any-time rule** "
    "allows for that.",
    exercise="Raise n until peeking breaks the 5% promise. Then see how much radius ten times the "
    "votes buy, from 100 to 1,000.",
    question="Explore lets you raise n, or stop, as you watch. Which rule does it need, and what "
    "does that cost?",
    answer="The any-time rule, whose line stays below 5% however long you peek. It costs the gap "
    "in the upper chart: about a twelfth of the radius at 1,000 votes.",
    parameters=("vote_count",),
    render=_render_panel,
)
