"""The paper's Figures 1 and 2: certified accuracy against radius, from recorded votes."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import streamlit as st

from stn_core.data.datasets import STANDARD_DATASETS
from stn_core.evaluation.comparison import (
    Curve,
    RankedCurve,
    build_curve,
    rank_curves,
)
from stn_core.evaluation.pretrained_records import shipped_runs
from stn_core.evaluation.published import PAPER_STN
from stn_core.evaluation.recommend import recommend_sigma
from stn_core.evaluation.recommendation import describe_gap
from stn_core.reporting.accuracy_plots import build_accuracy_figure
from stn_core.reporting.comparison_messages import format_paper_comparison, format_ranking
from stn_core.reporting.protocols import split_protocols
from stn_ui import controls, experiment, markup, record_scope, resources, url_state
from stn_ui.charts import wait_for_paint
from stn_ui.compare_controls import ComparisonSettings, CurveOption, select_settings
from stn_ui.curve_charts import render_csv_button
from stn_ui.custom_records import list_custom_sets
from stn_ui.image_list import render_image_list
from stn_ui.record_scope import Scope
from stn_ui.result_tables import format_result_table
from stn_ui.tap_chart import render_tappable_chart

_MAX_RADIUS = 100.0


def render_certified_comparison() -> None:
    """Render the controls, then the curves that they select."""
    layout = controls.create_layout()
    with layout.controls:
        scope = record_scope.select_scope()
    settings = select_settings(layout, scope) if scope.record_sets else None
    with layout.more:
        record_scope.render_uploader()
    if settings is None:
        layout.answer.html(record_scope.format_empty_scope(scope))
        return
    all_curves = {_build_curve(option, settings): option for option in settings.options}
    curves = {curve: option for curve, option in all_curves.items() if curve.results}
    notes = _list_omissions(scope, [curve for curve in all_curves if not curve.results])
    if curves:
        _render_comparison(layout, scope, settings, curves, notes)
    else:
        headline = "There is nothing to draw." if all_curves else "Pick at least one curve."
        layout.answer.html(markup.format_callout(headline, *notes, kind="open"))


def _build_curve(option: CurveOption, settings: ComparisonSettings) -> Curve:
    return build_curve(
        option.method or option.record_set.name,
        option.record_set.runs,
        sigma=settings.sigma,
        budget=settings.budget,
        confidence=settings.confidence,
        bound=option.bound if option.bound != "stated" else "best",
    )


def _list_omissions(scope: Scope, empty_curves: Sequence[Curve]) -> list[str]:
    notes = []
    if names := "; ".join(dict.fromkeys(curve.name for curve in empty_curves)):
        notes.append(f"No records at this σ and n for {names}. Move σ or n.")
    if names := "; ".join(s.name for s in list_custom_sets() if s not in scope.record_sets):
        notes.append(f"On other images or in another norm, so listed under Task: {names}.")
    return notes


def _render_comparison(
    layout: controls.Layout,
    scope: Scope,
    settings: ComparisonSettings,
    curves: Mapping[Curve, CurveOption],
    notes: list[str],
) -> None:
    shared_protocol, label_list = split_protocols(list(curves))
    labels = dict(zip(curves, label_list, strict=True))
    default_radius = _get_default_radius(scope, settings)
    radius = url_state.read_number("at", 0.0, _MAX_RADIUS, default_radius)
    ranking = rank_curves(curves, radius)
    if scope.data in PAPER_STN and any(each.category == "paper" for each in settings.published):
        notes = [*notes, _describe_replication(scope.data)]
    sentences = format_ranking(ranking, labels, radius)
    callout = markup.format_callout(*sentences, kind="" if ranking[0].accuracy else "open")
    layout.answer.html(callout + "".join(map(markup.format_note, notes)))
    wait_for_paint()
    with layout.results:
        _render_chart(curves, settings, radius, _format_caption(shared_protocol, scope, settings))
    with layout.details:
        _render_ranking(ranking, labels, default_radius)
        _render_listing(curves, labels, scope, radius)


def _get_default_radius(scope: Scope, settings: ComparisonSettings) -> float:
    """Return a `--radius` file's own radius, or one in the middle of the curves."""
    target_radii = (
        [r for run in scope.focus.runs for r in run.target_radii if r] if scope.focus else []
    )
    radius = settings.sigma / 2 if settings.sigma else 2 * experiment.get_experiment().sigma
    return max(target_radii, default=round(radius, 3))


@cache
def _describe_replication(data: str) -> str:
    paper = PAPER_STN[data]
    best = recommend_sigma(shipped_runs(f"{data}-stn"), radius=max(paper.points), bound="renyi")
    return format_paper_comparison(paper, best) if best else ""


def _render_chart(
    curves: Mapping[Curve, CurveOption], settings: ComparisonSettings, radius: float, caption: str
) -> None:
    styles = [option.style for option in curves.values()]
    figure = build_accuracy_figure(list(curves), styles, settings.published, radius)
    # The callback holds traces and not curves, which would keep removed records alive.
    named_traces = (trace for trace in figure.data if trace.name)
    traces = dict(zip((option.key for option in curves.values()), named_traces, strict=False))

    def select_point(tapped_radius: float, accuracy: float) -> None:
        tapped_radius = round(tapped_radius, 2 if figure.layout.xaxis.range[1] > 0.5 else 3)
        heights = {key: np.interp(tapped_radius, trace.x, trace.y) for key, trace in traces.items()}
        nearest = min(heights, key=lambda key: abs(heights[key] - accuracy))
        url_state.update_parameters({"at": tapped_radius, "listed": nearest, "listing": True})

    alt = "Certified accuracy against radius, a curve for each method"
    render_tappable_chart(figure, "curves_chart", alt, select_point)
    st.html(markup.format_note(caption))
    render_csv_button(figure, "certified_accuracy")


def _format_caption(shared_protocol: str, scope: Scope, settings: ComparisonSettings) -> str:
    sentences = [
        "Certified accuracy is the share of test images that are classified rightly and proved "
        "safe up to a radius. Click or tap a curve to read it off there.",
        f"All curves: {shared_protocol}." if shared_protocol else "",
        "The bands are 95% sampling intervals.",
    ]
    if scope.data == "imagenet":
        sentences.append(
            "The photos are from the NIPS 2017 adversarial competition, and are easier than "
            "ImageNet's validation set. PixelDP here is its bound on the STN network's votes."
        )
    if settings.sigma is None and "σ unstated" not in shared_protocol:
        sentences.append("Each point has its own best σ, so no one classifier achieves a curve.")
    if settings.published:
        sentences.append("Gray markers are other people's figures, each under its own protocol.")
    return " ".join(sentences)


def _render_ranking(
    ranking: Sequence[RankedCurve], labels: Mapping[Curve, str], default_radius: float
) -> None:
    controls.enter_number(
        "Read off at radius", "at", 0.0, _MAX_RADIUS, default_radius, 0.05, format="%g", width=220
    )
    rows = [
        [
            labels[entry.curve],
            f"{entry.result.run.sigma:.3g}" if entry.result.run.sigma else "?",
            f"{entry.accuracy:.1%}",
            describe_gap(entry.gap) if entry.gap else "no shared images" * bool(rank),
        ]
        for rank, entry in enumerate(ranking)
    ]
    header = ["Curve", "σ", "Certified", "Against the first"]
    st.html(format_result_table("The curves, from best to worst", header, rows))


@st.fragment
def _render_listing(
    curves: Mapping[Curve, CurveOption], labels: Mapping[Curve, str], scope: Scope, radius: float
) -> None:
    if controls.select_flag("List the images", "listing"):
        curves_by_key = {option.key: curve for curve, option in curves.items()}
        key = controls.select_from_list(
            "Curve",
            list(curves_by_key),
            "listed",
            format_func={key: labels[curve] for key, curve in curves_by_key.items()}.__getitem__,
            filter_mode=None,
        )
        curve = curves_by_key[key]
        render_image_list(labels[curve], curve.find_best_result(radius), radius, scope)
    elif scope.data in STANDARD_DATASETS:
        resources.preload_test_set(scope.data)
