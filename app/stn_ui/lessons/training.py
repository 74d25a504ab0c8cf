"""Lesson 6: the effect of training with noise, and the trade-off in σ."""

import numpy as np
import streamlit as st

from stn_core.evaluation.curves import certified_accuracy, certified_radii
from stn_core.evaluation.pretrained_records import shipped_runs
from stn_core.evaluation.reader import Run
from stn_core.reporting import palette
from stn_core.reporting.figures import build_figure, make_axis, make_line_trace, make_percent_axis
from stn_core.reporting.messages import format_percent
from stn_ui import markup, resources, tasks
from stn_ui.charts import render_chart
from stn_ui.lessons import Lesson
from stn_ui.lessons.panel import create_panel, get_lesson_task
from stn_ui.live_slider import make_steps, render_live_slider

_RECIPE_NAMES = {"stn": "Stability training", "gaussian": "Noisy images", "plain": "No noise"}
_VOTE_COUNT, _CONFIDENCE = 1000, 0.999
# The default and the largest radius of the slider, by task.
_RADIUS_RANGES = {tasks.DIGIT_TASK: (0.5, 2.5), tasks.SMALL_IMAGE_TASK: (0.25, 1.5)}


def _describe_collapse(run: Run, classes: tuple[str, ...]) -> str:
    """Explain the accuracy of the plain network's `run`, if it mostly predicts one class."""
    fractions = np.bincount(run.votes[_VOTE_COUNT][:, 0]) / len(run.label)
    if fractions.max() < 0.5:
        return ""
    return (
        f"At σ\xa0=\xa0{run.sigma:g}, “No noise” answers “{classes[fractions.argmax()]}” for "
        f"{fractions.max():.0%} of all images: very stable, but mostly right by luck."
    )


@st.fragment
def _render_panel() -> None:
    panel, task = create_panel(), get_lesson_task()
    default_radius, max_radius = _RADIUS_RANGES[task]
    with panel.sliders:
        options = make_steps(0, max_radius, 0.05)
        radius = render_live_slider("ℓ₂ radius to certify", options, "radius", default_radius)
    traces, sentences, best_runs = [], [], {}
    for recipe, name in _RECIPE_NAMES.items():
        runs = shipped_runs(f"{task}-{recipe}")
        all_radii = [certified_radii(run, n=_VOTE_COUNT, confidence=_CONFIDENCE) for run in runs]
        accuracies = [float(certified_accuracy(radii, radius)) for radii in all_radii]
        sigmas = [run.sigma or 0 for run in runs]
        dash = "dot" if recipe == "gaussian" else "solid"  # it overlaps the curve of stn
        color = palette.RECIPES[recipe]
        traces.append(make_line_trace(name, sigmas, accuracies, color, dash, mode="lines+markers"))
        if max(accuracies):
            best_runs[recipe] = runs[np.argmax(accuracies)]
            sentences.append(
                f"{name}: {max(accuracies):.0%}, at σ\xa0=\xa0{best_runs[recipe].sigma:g}."
            )
        else:
            sentences.append(f"{name}: none.")
    if "plain" in best_runs:
        classes = resources.get_card(f"{task}-plain").classes
        sentences.append(_describe_collapse(best_runs["plain"], classes))
    lead = f"The best certified accuracy at radius {radius:g}:"
    panel.answer.html(markup.format_callout(lead, *sentences))
    chart = build_figure(
        traces, make_axis("Noise σ", dtick=0.2), make_percent_axis("Certified accuracy"), 380
    )
    with panel.figure:
        render_chart(chart, "training", "Certified accuracy against σ, for three ways of training")
        note = (
            f"Recorded on {len(runs[0].label):,} test images, with up to {_VOTE_COUNT:,} votes "
            f"each, at {format_percent(_CONFIDENCE)} confidence, by Cohen's bound."
        )
        st.html(markup.format_note(note))


LESSON = Lesson(
    topic="Training",
    title="Training for noise",
    text="The proof holds for any network, but it is useful only if the network still votes "
    "correctly under noise. **Certified accuracy** is the share of test images that are both "
    "labeled correctly and certified at a given radius.\n\n"
    "One cure is to train on noisy images. **Stability training** instead asks the network to be "
    "right on the clean image, and to say the same on a noisy one. Stability training with noise, "
    "**STN** for short, gives this app its name.",
    exercise="Drag the radius upwards, and watch the best σ move.",
    question="Why is the best σ neither the smallest nor the largest?",
    answer="A radius is a few times σ at most, so too little noise cannot reach it, and the "
    "curves start low. On the right they fall, because too much noise drowns the image. A "
    "network trained without noise falls soonest, to about 10%: what one answer for every image "
    "scores among ten classes.",
    parameters=("radius",),
    render=_render_panel,
    uses_task=True,
)
