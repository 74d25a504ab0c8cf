"""Choose σ: which model, σ and n should I use for my radius?"""

from collections.abc import Sequence

import streamlit as st

from stn_core.evaluation.comparison import RunResult, compute_run_result
from stn_core.evaluation.recommend import (
    add_neighboring_budgets,
    find_recommendation,
    list_candidates,
    list_unusable_runs,
)
from stn_core.evaluation.recommendation import NoRecommendationError, Recommendation, Requirements
from stn_core.reporting import comparison_messages as messages
from stn_core.reporting.protocols import format_protocol
from stn_core.server_config import get_server_config
from stn_ui import controls, curve_charts, experiment, markup, record_scope, resources
from stn_ui.charts import wait_for_paint
from stn_ui.choose_controls import select_candidates, select_requirements
from stn_ui.custom_records import RecordSet
from stn_ui.navigation import render_page_link
from stn_ui.record_throughput import get_known_throughput, list_untimed_sets, measure_throughput
from stn_ui.result_tables import format_definition_list, format_result_table, load_stylesheet


def render_page() -> None:
    """Render the controls, then the recommendation or the reason why there is none."""
    load_stylesheet()
    with st.container(key="page_title"):
        st.title("Which model, σ and n should I use?")
        st.caption("More noise allows larger radii, but costs accuracy.")
    layout = controls.create_layout()
    with layout.controls:
        scope = record_scope.select_scope()
        candidates = select_candidates(scope) if scope.record_sets else []
    requirements = select_requirements(layout, scope, candidates) if candidates else None
    with layout.more:
        record_scope.render_uploader()
    if requirements:
        render_advice(layout, scope, candidates, requirements)
    else:
        layout.answer.html(record_scope.format_empty_scope(scope))


def render_advice(
    layout: controls.Layout,
    scope: record_scope.Scope,
    candidates: list[RecordSet],
    requirements: Requirements,
) -> None:
    """Render the answer first. Only a time limit makes it wait for a network to load."""
    answer = layout.answer.container(gap="xsmall")
    answer_slot = answer.empty()
    if requirements.max_seconds and (untimed := list_untimed_sets(candidates)):
        answer_slot.html(markup.format_progress("Timing the models on this machine, once", None))
        with answer:
            measure_throughput(untimed)
    runs, throughput = [r for c in candidates for r in c.runs], get_known_throughput(candidates)
    try:
        best = find_recommendation(runs, requirements, throughput)
    except NoRecommendationError as error:
        answer_slot.html(format_no_answer(str(error), scope, candidates))
        if results := list_candidates(runs, requirements, throughput):
            with layout.details:
                render_model_table(results, requirements.radius or 0)
        return
    sentences = messages.format_recommendation(best, requirements.natural)
    kind = "open" if messages.is_trivial(best) else ""
    answer_slot.html(markup.format_callout(*sentences, kind=kind))
    for reason in list_unusable_runs(runs, requirements, throughput):
        answer.html(markup.format_note(reason))
    best = add_neighboring_budgets(best, runs, requirements, throughput)
    record_set = scope.find_set(best.ranking[0].run)
    alternatives_slot = layout.results.empty()
    alternatives_slot.html(format_alternatives(best, record_set))
    with layout.results:
        render_actions(best, record_set)
    with layout.details:
        render_model_table(best.ranking, best.radius)
        wait_for_paint()
        render_charts(best, list_candidates(record_set.runs, requirements, throughput))
    if record_set.model and best.seconds is None and not needs_download(record_set.model):
        with layout.details:
            measure_throughput([record_set])
        alternatives_slot.html(format_alternatives(best, record_set))


def format_no_answer(reason: str, scope: record_scope.Scope, candidates: list[RecordSet]) -> str:
    """Return a callout with `reason`, and what the visitor can do next."""
    headline, separator, detail = reason.partition(". ")
    if not any(run.budgets for each in candidates for run in each.runs):
        advice = "Compare can draw this file. For any radius, run “stn evaluate” without --radius."
    elif len(candidates) < len(scope.record_sets):
        advice = "Ask for less, allow more votes, or try another model."
    else:
        advice = "Ask for less, or allow more votes or time."
    return markup.format_callout(headline + separator.strip(), detail, advice, kind="open")


def format_alternatives(best: Recommendation, record_set: RecordSet) -> str:
    """Return the time per image, the runner-up and the neighboring budgets."""
    votes = f"{best.mean_votes:,.0f} votes an image"
    if best.mean_votes < best.n:
        votes += " on average, as “stn evaluate” spends fewer where more would not help"
    time = "To time it, start the app with --model."
    if rate := get_known_throughput([record_set]).get(best.model):
        time = f"On this machine, about {messages.format_duration(best.mean_votes / rate)}."
        if best.mean_votes < best.n:
            time += f" All {best.n:,} take {messages.format_duration(best.n / rate)}."
    elif record_set.model:
        time = "Not timed yet."
    return format_definition_list(
        {
            "Runner-up": messages.format_runner_up(best),
            "Up to 10× the votes": messages.format_larger_budget(best),
            "A tenth of the votes": messages.format_smaller_budget(best),
            "Cost": f"{votes}. {time}",
        }
    )


def render_actions(best: Recommendation, record_set: RecordSet) -> None:
    """Render a link that takes the recommendation to Explore, and a way to time a photo model."""
    model, n = record_set.model, get_server_config().limit_votes(best.n)
    if model is None:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        if experiment.MIN_SIGMA <= best.sigma <= experiment.MAX_SIGMA:
            limit = f" (this server allows n = {n:,})" if n < best.n else ""
            protocol = {"confidence": best.confidence, "noise": best.ranking[0].run.noise}
            label = f":blue[Try it on an image in Explore{limit} →]"
            render_page_link("explore", label, model=model, sigma=best.sigma, n=n, **protocol)
        if best.seconds is None and needs_download(model) and st.button("Load it and time it"):
            measure_throughput([record_set])
            st.rerun()


def needs_download(model: str) -> bool:
    """Return whether loading `model` may download a backbone, which only the visitor may start."""
    return resources.get_card(model).base is not None


def render_model_table(results: Sequence[RunResult], radius: float) -> None:
    """Render each model's best σ at `radius`, if there are several models."""
    best_by_model: dict[str, RunResult] = {}
    for result in sorted(results, key=lambda result: -result.compute_accuracy(radius)):
        if result.compute_accuracy(radius):
            best_by_model.setdefault(result.run.model, result)
    if len(best_by_model) < 2:
        return
    rows = [
        [model, f"{result.run.sigma:.3g}", f"{result.n:,}"]
        + [f"{result.compute_accuracy(at):.1%}" for at in (radius, 0)]
        for model, result in best_by_model.items()
    ]
    title, header = (
        "Each model that qualifies, at its best σ",
        ["Model", "σ", "n", "Certified", "Natural"],
    )
    st.header(f"{title} for radius {radius:.3g}")
    st.html(format_result_table(title, header, rows))


def render_charts(best: Recommendation, by_sigma: Sequence[RunResult]) -> None:
    """Render the recommended model's accuracy against σ, n and radius."""
    chosen, radius = best.ranking[0], best.radius
    by_budget = [
        compute_run_result(chosen.run, n=n, confidence=chosen.confidence, bound=chosen.bound)
        for n in chosen.run.budgets
    ]
    note = (
        f"From {best.model}: {format_protocol([chosen])}. The best of many measured figures is "
        "partly luck, so the answer above is cross-validated: it chooses on half of the images and "
        "scores on the other half, both ways round. The table and charts show figures as measured."
    )
    st.html(markup.format_note(note))
    if not by_budget:
        return
    left, right = st.columns(2, gap="medium")
    with left:
        st.header("The trade-off with σ")
        curve_charts.render_chart_with_csv(
            curve_charts.plot_accuracy_by_sigma(by_sigma, radius, best.sigma),
            "accuracy_by_sigma",
            f"Natural accuracy, and certified accuracy at radius {radius:.3g}, against σ",
            "Natural accuracy counts an abstention as an error.",
        )
    with right:
        st.header(f"What more votes buy at σ = {best.sigma:.3g}")
        curve_charts.render_chart_with_csv(
            curve_charts.plot_accuracy_by_budget(by_budget, radius, best.n),
            "accuracy_by_votes",
            f"Natural accuracy, and certified accuracy at radius {radius:.3g}, against the votes",
            "The largest radius grows only with the root of the logarithm of n.",
        )
    st.header("Certified accuracy by σ and radius")
    curve_charts.render_chart_with_csv(
        curve_charts.plot_sigma_heatmap(by_sigma, radius),
        "accuracy_by_sigma_and_radius",
        "A heat map of certified accuracy, with a row for each σ and a column for each radius",
        "Small σ is best for small radii, but each row ends where n caps its radius.",
    )


render_page()
