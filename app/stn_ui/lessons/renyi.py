"""Lesson 3: the Rényi divergence, the lower bound of Lemma 1, and the optimal order α."""

import numpy as np
import streamlit as st

from stn_core.certificates.radii import optimize_renyi_order
from stn_core.reporting import palette
from stn_core.reporting.figures import (
    Figure,
    build_figure,
    make_axis,
    make_band_trace,
    make_line_trace,
    make_marker_trace,
)
from stn_core.reporting.messages import format_percent, format_radius
from stn_core.teaching.divergence import (
    compute_gaussian_divergence,
    compute_min_flip_divergence,
    compute_noise_density,
)
from stn_ui import markup
from stn_ui.charts import render_chart
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel
from stn_ui.live_slider import make_steps, render_live_slider


def _build_density_chart(shift: float) -> Figure:
    x = np.linspace(-3.5, 6, 120)
    traces = [
        make_line_trace("Original image", x, compute_noise_density(x, 0), palette.GRAY),
        make_line_trace("Shifted image", x, compute_noise_density(x, shift), palette.VERMILION),
    ]
    y_axis = make_axis("Copies", showticklabels=False, showgrid=False)
    return build_figure(traces, make_axis("Position, in σ"), y_axis, 150, hovermode=False)


def _build_divergence_chart(p1: float, p2: float, shift: float, best_alpha: float) -> Figure:
    alphas = np.linspace(1, 6, 151)
    required = compute_min_flip_divergence(p1, p2, alphas)
    produced = compute_gaussian_divergence(alphas, shift)
    at_best_alpha = compute_min_flip_divergence(p1, p2, best_alpha)
    traces = [
        make_band_trace(alphas, np.minimum(produced, required), required, palette.BLUE),
        make_line_trace("Needed to flip", alphas, required, palette.BLUE),
        make_line_trace("Made by the shift", alphas, produced, palette.VERMILION),
        make_marker_trace(
            "Best α",
            [best_alpha],
            [at_best_alpha],
            palette.BLUE,
            mode="markers+text",
            text="best α",
            textposition="bottom right",
            showlegend=False,
        ),
    ]
    y_axis = make_axis("Rényi divergence", range=[0, 1.5 * required[-1]])
    return build_figure(traces, make_axis("Order α", range=[0.95, 6]), y_axis, 270)


@st.fragment
def _render_panel() -> None:
    panel = create_panel()
    with panel.sliders:
        shift = render_live_slider("Shift", make_steps(0, 2.5, 0.01), "shift", 0.6, "{:g}σ".format)
        p1 = render_live_slider("p₁", make_steps(0.35, 0.99, 0.01), "p1", 0.9, format_percent)
        p2_options = make_steps(0.01, min(0.3, 1 - p1), 0.01)
        p2 = render_live_slider("p₂", p2_options, "p2", 0.1, format_percent)
    radius, alpha = map(float, optimize_renyi_order(np.array(p1), np.array(p2)))
    is_certified = shift < radius
    panel.answer.html(
        markup.format_callout(
            f"A shift of {shift:g}σ {'cannot' if is_certified else 'might'} flip the vote.",
            f"With p₁ = {format_percent(p1)} and p₂ = {format_percent(p2)}, the best order is "
            f"α\xa0=\xa0{alpha:.2f}, which certifies {format_radius(radius)}σ.",
            kind="open" * (not is_certified),
        )
    )
    with panel.figure:
        alt = f"Two clouds of noise, {shift:g} standard deviations apart"
        render_chart(_build_density_chart(shift), "densities", alt)
        alt = "The divergence needed and the divergence made, against α"
        render_chart(_build_divergence_chart(p1, p2, shift, alpha), "divergences", alt)


LESSON = Lesson(
    topic="Proof",
    title="Why there is a best α",
    text="An attack shifts the image, and its cloud of noisy copies with it. The **Rényi "
    "divergence** measures how different the two clouds are (lower chart, red line). It has a "
    "dial, the **order α** (alpha): a larger α gives more weight to rare copies.\n\n"
    "Say the leading class has a share **p₁** of the votes, and the runner-up **p₂**. To flip the "
    "vote takes a least divergence (blue line), and no classifier can make the votes differ more "
    "than the clouds do. So if red is below blue at *any* α, the vote cannot flip.",
    exercise="Raise the shift until the shaded gap closes: the lines last touch at the best α. "
    "Then drag p₁ and p₂.",
    question="Why not simply take a very large α?",
    answer="The red line keeps rising with α, while the blue one levels off. So at a large α even "
    "a small shift puts red above blue, and proves nothing.",
    parameters=("shift", "p1", "p2"),
    render=_render_panel,
)
