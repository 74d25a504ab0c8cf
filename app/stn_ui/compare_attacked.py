"""Compare's views of the recorded attacks: the paper's Figures 3 and 4."""

from collections.abc import Callable
from typing import get_args

import streamlit as st

from stn_core.evaluation.attack_records import PAPER_SIGMA
from stn_core.evaluation.published import PUBLISHED_TRADES
from stn_core.reporting.attack_curves import (
    AttackSeries,
    format_epsilon,
    format_protocol,
    format_ranking,
    plot_robust_accuracy,
    select_defense_series,
    select_sigma_series,
)
from stn_core.reporting.messages import NORM_NAMES
from stn_core.validation import Norm
from stn_ui import controls, experiment, markup
from stn_ui.charts import wait_for_paint
from stn_ui.curve_charts import render_chart_with_csv


def render_trades_comparison() -> None:
    """Render Figure 3: the smoothed networks against TRADES."""
    introduction = (
        "TRADES trains on ℓ∞ attacks and has no certificate, so the methods meet on accuracy under "
        "attack. The other networks are smoothed with the paper's σ."
    )
    _render_figure(select_defense_series, introduction, has_baselines=True)


def render_sigma_comparison() -> None:
    """Render Figure 4: the STN network at several σ."""
    introduction = "One STN network, smoothed with more or less noise. At σ = 0 it is not smoothed."
    _render_figure(select_sigma_series, introduction, has_baselines=False)


def _render_figure(
    select_series: Callable[[str], list[AttackSeries]], introduction: str, *, has_baselines: bool
) -> None:
    layout = controls.create_layout()
    with layout.controls:
        data = experiment.select_task().key
        if data not in PAPER_SIGMA:
            headline = "No attacks across a test set are recorded for this task."
            advice = "Choose Digits or CIFAR-10, or attack one image on the Attack page."
            layout.answer.html(markup.format_callout(headline, advice, kind="open"))
            return
        st.html(markup.format_note(introduction))
        norm: Norm = controls.select_option(
            "Norm", get_args(Norm), "norm", format_func=NORM_NAMES.__getitem__
        )
    series = select_series(data)
    epsilons = series[0].get_white_box_curve(norm).sizes
    with layout.sliders:
        epsilon = controls.select_step(
            "Attack size",
            epsilons,
            f"size_{data}_{norm}",
            epsilons[len(epsilons) // 2],
            format_func=lambda value: format_epsilon(value, data, norm),
        )
    with layout.more:
        show_black_box = has_baselines and controls.select_flag(
            "Black-box attacks too",
            "black_box",
            help="Attacks that are made on another network, without access to the defense.",
        )
    show_published, caption = has_baselines and norm == "linf", format_protocol(series, norm)
    if show_black_box:
        caption += " Dashed: attacks made on a Madry network, without access to the defense."
    if show_published:
        caption += f" Stars: published for {PUBLISHED_TRADES[data].protocol}."
    layout.answer.html(markup.format_callout(*format_ranking(series, data, norm, epsilon)))
    wait_for_paint()
    figure = plot_robust_accuracy(
        series, data, norm, epsilon, show_black_box=show_black_box, show_published=show_published
    )
    with layout.results:
        alt = f"Accuracy against the size of an {NORM_NAMES[norm]} attack, a curve for each defense"
        render_chart_with_csv(figure, "accuracy_under_attack", alt, caption)
