"""Lesson 2: randomized smoothing of a classifier with two inputs."""

import math

import numpy as np
import streamlit as st

from stn_core.certificates.radii import BOUND_NAMES
from stn_core.reporting import palette
from stn_core.reporting.figures import (
    Figure,
    Spec,
    build_figure,
    make_axis,
    make_circle_trace,
    make_line_trace,
    make_marker_trace,
    make_region_trace,
)
from stn_core.reporting.messages import format_radius
from stn_core.server_config import get_server_config
from stn_core.teaching import playground
from stn_core.teaching.playground import Point, Trial
from stn_ui import controls, markup, url_state
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel
from stn_ui.live_slider import make_steps, render_live_slider
from stn_ui.tap_chart import render_tappable_chart

_CLASS_NAMES = ("blue", "orange")
_VOTE_COUNTS = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)
_COORDINATES = make_steps(-1, 1, 0.01)
_MAX_SHOWN_SAMPLES = 300


def format_trial(trial: Trial, point: Point) -> str:
    """Return the callout that compares the certificate of `trial` with the exact values."""
    certificate = trial.certificate
    if certificate.label is None:
        blue, orange = certificate.counts
        lead = f"{blue:,} blue votes and {orange:,} orange are too close to call: it abstains."
    else:
        lead = (
            f"{certificate.n:,} votes certify “{_CLASS_NAMES[certificate.label]}” within a radius "
            f"of {format_radius(certificate.radius)}."
        )
    if trial.nearest_boundary is None:
        sentences = ["Smoothing has erased the orange class, so there is no purple line."]
    else:
        sentences = [f"The purple line is {math.dist(point, trial.nearest_boundary):.2f} away."]
    if trial.is_false:
        sentences.append(
            "So this certificate is false: the votes were unlucky, as 95% confidence allows in up "
            "to 1 run in 20."
        )
    else:
        sentences.append(f"Unlimited votes would certify {trial.exact_radius:.2f}.")
    is_warning = certificate.label is None or trial.is_false
    return markup.format_callout(lead, *sentences, kind="open" * is_warning)


def _make_boundary_trace(shape: str, sigma: float) -> Spec:
    grid = playground.VISIBLE_CELL_CENTERS
    return {
        "type": "contour",
        "x": grid,
        "y": grid,
        "z": playground.compute_vote_probability(shape, sigma, grid, grid).astype(np.float32),
        "contours": {"start": 0.5, "end": 0.5, "size": 1, "coloring": "none"},
        "line": {"color": palette.PURPLE, "width": 4},
        "showlegend": False,
    }


def _build_map(shape: str, sigma: float, point: Point, trial: Trial) -> Figure:
    grid, (x, y) = playground.VISIBLE_CELL_CENTERS, point
    sample_x, sample_y = trial.samples[:_MAX_SHOWN_SAMPLES].T
    colors = np.where(trial.votes[:_MAX_SHOWN_SAMPLES], palette.VERMILION, palette.BLUE).tolist()
    sample_style: Spec = {"marker": {"color": colors, "size": 4, "opacity": 0.45}}
    traces = [
        make_region_trace(
            grid, grid, playground.predict_base_labels(shape, *np.meshgrid(grid, grid))
        ),
        _make_boundary_trace(shape, sigma),
        make_marker_trace("", sample_x, sample_y, palette.GRAY, showlegend=False, **sample_style),
    ]
    traces += [
        make_circle_trace(BOUND_NAMES[bound], point, radius, palette.get_bound_color(bound))
        for bound, radius in trial.certificate.radii.items()
    ]
    if trial.nearest_boundary:
        xs, ys = zip(point, trial.nearest_boundary, strict=True)
        traces.append(make_line_trace("", xs, ys, palette.PURPLE, "dot", showlegend=False))
    point_style = {"color": "white", "size": 10, "line": {"color": "black", "width": 2}}
    traces.append(make_marker_trace("", [x], [y], "white", marker=point_style, showlegend=False))
    square = {"range": [-1, 1], "constrain": "domain", "showgrid": False, "zeroline": False}
    x_axis = make_axis("", dtick=0.5, **square)
    y_axis = make_axis("", dtick=0.5, scaleanchor="x", **square)
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0.5, "xanchor": "center"}
    return build_figure(traces, x_axis, y_axis, 410, hovermode=False, legend=legend)


def _move_point(x: float, y: float) -> None:
    url_state.update_parameters({"x": round(x, 2), "y": round(y, 2)})


@st.fragment
def _render_panel() -> None:
    panel = create_panel()
    vote_counts = sorted(set(map(get_server_config().limit_votes, _VOTE_COUNTS)))
    with panel.sliders:
        sigma = render_live_slider("Noise σ", make_steps(0.02, 0.6, 0.01), "map_sigma", 0.15)
        n = render_live_slider("Votes n", vote_counts, "map_n", 300, "{:,}".format)
    with panel.more:
        shapes = list(playground.SHAPES)
        shape = controls.select_from_list("Base classifier", shapes, "shape", filter_mode=None)
        x = render_live_slider("Point x", _COORDINATES, "x", -0.2)
        y = render_live_slider("Point y", _COORDINATES, "y", 0.0)

    trial = playground.run_trial(shape, sigma, (x, y), n)
    panel.answer.html(format_trial(trial, (x, y)))
    with panel.figure:
        render_tappable_chart(
            _build_map(shape, sigma, (x, y), trial),
            "playground",
            "The base classifier's regions, the smoothed boundary, the votes and the three radii",
            _move_point,
        )


LESSON = Lesson(
    topic="Voting",
    title="Noise and voting",
    text="Here an image has only two pixels, so it is a point, and the **base classifier** is the "
    "blue and orange map. Scatter **n** noisy copies about **σ** (sigma) from the point, and let "
    "each one vote for its color. The winner is the answer of the **smoothed classifier**, which "
    "changes at the purple line.\n\n"
    "A small move hardly changes the cloud, so a clear majority survives it. Each circle shows how "
    "far, by one of three proofs (Rényi, PixelDP and Cohen): that is a **certified radius**.",
    exercise="Raise σ until the purple line vanishes. Then choose the *Straight edge*, and raise n "
    "to see the largest circle approach the line. Tap the map to move the point.",
    question="At σ = 0.4 a circle covers part of the orange island. Is its certificate wrong?",
    answer="No. It speaks of the smoothed classifier, so only the purple line matters, and that "
    "is gone. Smoothing removes small islands and thin spikes, which is why it is robust and why "
    "it loses accuracy.",
    parameters=("shape", "map_sigma", "map_n", "x", "y"),
    render=_render_panel,
)
