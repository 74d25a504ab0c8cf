"""Explore's what-if views: this image at other σ, and a second model on the same noise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import streamlit as st

from stn_core.certificates.certificate import Certificate
from stn_core.reporting import palette
from stn_core.reporting.figures import (
    Figure,
    Spec,
    build_figure,
    make_axis,
    make_line_trace,
    make_percent_axis,
    make_vertical_line,
)
from stn_core.reporting.messages import BOUND_NAMES, NORM_NAMES, format_radius
from stn_core.server_config import get_server_config
from stn_core.teaching.what_if import (
    SigmaSweep,
    compare_votes,
    plan_sigma_sweep,
    summarize_sigma_sweep,
)
from stn_ui import certificate_views, markup, resources, tasks
from stn_ui.charts import render_chart
from stn_ui.experiment import MAX_SIGMA
from stn_ui.first_screen import ImageVotes
from stn_ui.frames import FrameTimer
from stn_ui.session_cache import get_base_label, get_vote_cache

if TYPE_CHECKING:
    from stn_core.vote_cache import VoteCache

_FRAME_SECONDS = 0.3
_SWEEP_VOTES, _LARGE_MODEL_SWEEP_VOTES = 1000, 30
_CLASS_COLORS = (palette.SKY, palette.VERMILION, palette.PURPLE, palette.OLIVE)


def _sample_votes(
    votes: ImageVotes, model: str, sigmas: Sequence[float], n: int
) -> list["VoteCache"]:
    """Draw `n` votes of `model` at each σ on the experiment's image and seed, with progress."""
    experiment, slot, caches = votes.experiment, st.empty(), []
    timer = FrameTimer(_FRAME_SECONDS, delay=_FRAME_SECONDS)
    for index, sigma in enumerate(sigmas):
        with slot:
            cache = get_vote_cache(
                model, votes.image.pixels, sigma, experiment.noise, experiment.seed
            )
        for vote_count in cache.sample_votes(n):
            if timer.request_frame():
                done, total = index * n + vote_count, len(sigmas) * n
                slot.html(markup.format_progress(f"{done:,} of {total:,} votes", done / total))
        caches.append(cache)
    slot.empty()
    return caches


def _get_reference_label(votes: ImageVotes, certificate: Certificate) -> int:
    """Return the true class if it is known, or else the class with the most votes."""
    true_label = votes.image.true_label
    return int(np.argmax(certificate.counts)) if true_label is None else true_label


def render_sigma_sweep(votes: ImageVotes, certificate: Certificate) -> None:
    """Render the vote fractions and the radii against σ, with the current σ marked."""
    experiment, classes = votes.experiment, votes.experiment.card.classes
    max_n = _LARGE_MODEL_SWEEP_VOTES if resources.is_large(experiment.model) else _SWEEP_VOTES
    max_sigma = MAX_SIGMA if experiment.card.style == "digit" else 1.0
    plan = plan_sigma_sweep(max_sigma, min(certificate.n, max_n), get_server_config().max_votes)
    caches = [*_sample_votes(votes, experiment.model, plan.sigmas, plan.n), votes.cache]
    sweep = summarize_sigma_sweep(
        [cache.certify_prefix(plan.n, experiment.confidence) for cache in caches]
    )
    label = _get_reference_label(votes, certificate)
    best_index = sweep.find_best_index(label, "renyi")
    summary = f"No σ certifies “{classes[label]}” with {plan.n:,} votes."
    if best_index is not None:
        summary = (
            f"For this image, the Rényi radius of “{classes[label]}” is largest at "
            f"σ = {sweep.sigmas[best_index]:g}: {format_radius(sweep.radii['renyi'][best_index])}."
        )
    st.text(summary)
    left, right = st.columns(2, gap="medium")
    with left:
        chart = plot_vote_fractions(sweep, classes, experiment.sigma)
        render_chart(chart, "sweep_votes", "The leading classes' shares of the votes against σ")
    with right:
        chart = plot_sweep_radii(sweep, label, certificate)
        render_chart(chart, "sweep_radii", "The certified radius by each bound against σ")
    crosses = ""
    if set(sweep.labels) - {label, None}:
        crosses = f" A cross certifies another class than “{classes[label]}”."
    st.html(
        markup.format_note(
            f"{plan.n:,} votes at each σ, on the same noise, scaled.{crosses} Each σ is "
            "a different classifier, so picking the best one for each image would void the "
            "certificate. The Choose σ page picks one for a whole data set."
        )
    )


def _build_sweep_figure(
    traces: Sequence[Spec], y_axis: Spec, sweep: SigmaSweep, sigma: float
) -> Figure:
    marker = {"x": sigma, "yref": "paper", "y": 1, "text": f"σ = {sigma:g}", "showarrow": False}
    is_left = sigma < 0.8 * sweep.sigmas[-1]
    return build_figure(
        traces,
        make_axis("Noise σ", range=[0, 1.02 * sweep.sigmas[-1]]),
        y_axis,
        shapes=[make_vertical_line(sigma)],
        annotations=[marker | {"xanchor": "left" if is_left else "right", "yanchor": "top"}],
        showlegend=True,
    )


def plot_vote_fractions(sweep: SigmaSweep, classes: Sequence[str], sigma: float) -> Figure:
    """Plot the leading classes' vote fractions against σ, and mark `sigma`."""
    leading = sweep.get_leading_classes(len(_CLASS_COLORS))
    traces = [
        make_line_trace(
            classes[label],
            sweep.sigmas,
            sweep.vote_fractions[:, label],
            color,
            mode="lines+markers",
        )
        for label, color in zip(leading, _CLASS_COLORS, strict=False)
    ]
    y_axis = make_percent_axis("Share of the votes") | {"range": [0, 1.14]}
    return _build_sweep_figure(traces, y_axis, sweep, sigma)


def plot_sweep_radii(sweep: SigmaSweep, label: int, certificate: Certificate) -> Figure:
    """Plot each bound's radius against σ, with a cross where the label is not `label`."""
    is_other = [each not in (label, None) for each in sweep.labels]
    marker = {
        "symbol": ["x" if each else "circle" for each in is_other],
        "size": [10 if each else 6 for each in is_other],
    }
    traces = [
        make_line_trace(
            BOUND_NAMES[bound],
            sweep.sigmas,
            radii,
            palette.get_bound_color(bound),
            mode="lines+markers",
            marker=marker,
        )
        for bound, radii in sweep.radii.items()
    ]
    max_radius = max(radii.max() for radii in sweep.radii.values()) or 1
    y_axis = certificate_views.make_radius_axis(certificate.norm, range=[0, 1.14 * max_radius])
    return _build_sweep_figure(traces, y_axis, sweep, certificate.sigma)


def render_model_comparison(votes: ImageVotes, certificate: Certificate, second_model: str) -> None:
    """Render the experiment's model beside `second_model`, on the same noisy copies."""
    experiment, classes, n = votes.experiment, votes.experiment.card.classes, certificate.n
    [second_cache] = _sample_votes(votes, second_model, [experiment.sigma], n)
    label = _get_reference_label(votes, certificate)
    comparison = compare_votes(votes.cache.labels[:n], second_cache.labels[:n], label)
    st.text(
        f"On the same {n:,} noisy copies, “{classes[label]}” gets {comparison.first_count:,} votes "
        f"from the first model and {comparison.second_count:,} from the second. They disagree on "
        f"{comparison.disagreement_count:,}."
    )
    sides = ((experiment.model, votes.cache), (second_model, second_cache))
    for column, (model, cache) in zip(st.columns(2, gap="medium", border=True), sides, strict=True):
        result = cache.certify_prefix(n, experiment.confidence)
        answer = "Abstains."
        if result.label is not None:
            radius = f"{NORM_NAMES[result.norm]} radius {format_radius(result.radii['renyi'])}"
            answer = f"“{classes[result.label]}”, certified to {radius} (Rényi)."
        note = f"Without noise it says “{classes[get_base_label(model, votes.image.pixels)]}”."
        if votes.image.true_label is not None and result.label not in (label, None):
            note = f"Certified, but wrong: the true class is “{classes[label]}”. {note}"
        column.html(
            markup.format_subheading(tasks.get_method_title(model), answer)
            + certificate_views.format_count_bars(
                result.counts, classes, most=10 if len(classes) <= 10 else 6
            )
            + markup.format_note(note)
        )
