"""The controls of Choose σ."""

import math

import streamlit as st

from stn_core.certificates.radii import BOUND_NAMES, BOUNDS, convert_linf_radius
from stn_core.evaluation.recommendation import Requirements
from stn_core.reporting.comparison_messages import format_duration
from stn_core.reporting.protocols import NORM_BY_NOISE
from stn_core.validation import MAX_VOTES
from stn_ui import controls, experiment, markup, resources
from stn_ui.custom_records import RecordSet
from stn_ui.record_scope import Scope

_RADIUS, _LINF_RADIUS, _ACCURACY = _GOALS = ("Radius", "ℓ∞ radius", "Accuracy")
_TIME_LIMITS = (None, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 120.0)
_ALL_MODELS = "all"


def select_candidates(scope: Scope) -> list[RecordSet]:
    """Render the choice of model, and return the record sets to choose among."""
    names = [record_set.name for record_set in scope.record_sets]
    if len(names) == 1:
        return scope.record_sets
    name = controls.select_from_list(
        "Model",
        [_ALL_MODELS, *names],
        "only",
        scope.focus.name if scope.focus else _ALL_MODELS,
        format_func=lambda name: "Whichever is best" if name == _ALL_MODELS else name,
        filter_mode=None,
    )
    return [each for each in scope.record_sets if name in (_ALL_MODELS, each.name)]


def select_requirements(
    layout: controls.Layout, scope: Scope, candidates: list[RecordSet]
) -> Requirements:
    """Render the goal, the limits on votes and time, the confidence and the bound."""
    with layout.controls:
        goal = controls.select_option("What do you need?", _GOALS, "goal", width="stretch")
    radius = natural = None
    with layout.sliders:
        if goal == _ACCURACY:
            natural = controls.select_number("Least accuracy, %", "least", 10, 100, 75, 1) / 100
        elif goal == _LINF_RADIUS:
            levels = controls.select_number("ℓ∞ radius, in /255", "linf", 0.0, 25.0, 2.0, 0.25)
        else:
            radius = _select_radius(scope)
        n = _select_budget(candidates)
    with layout.more:
        if goal == _LINF_RADIUS:
            radius = _convert_linf_levels(levels, scope)
        max_seconds = controls.select_from_list(
            "Time per image",
            _TIME_LIMITS,
            "seconds",
            format_func=lambda limit: f"At most {format_duration(limit)}" if limit else "No limit",
            help="The average, on the machine that runs this app.",
            filter_mode=None,
        )
        with st.expander("More settings", key="choose_settings"):
            confidence, bound = experiment.select_confidence(), _select_bound(scope)
    return Requirements(n, radius, natural, max_seconds, confidence, bound, scope.noise)


def _select_radius(scope: Scope) -> float:
    target_radii = (
        [r for run in scope.focus.runs for r in run.target_radii if r] if scope.focus else []
    )
    default = max(target_radii, default=1.5 if scope.data == "mnist" else 0.25)
    label = f"{NORM_BY_NOISE[scope.noise]} radius"
    return controls.select_number(label, "need", 0.0, max(3.0, default), default, 0.01)


def _select_budget(candidates: list[RecordSet]) -> int:
    runs = (run for record_set in candidates for run in record_set.runs)
    budgets = sorted({n for run in runs for n in run.budgets or [run.n or 0] if n})
    if not budgets:
        return MAX_VOTES
    return experiment.select_vote_count(
        budgets, "Budget: votes n", "The most votes for one image, as far as was recorded."
    )


def _select_bound(scope: Scope) -> str:
    # With Gaussian noise, the tightest bound is Cohen's.
    bounds = ["best", *(bound for bound in BOUNDS[scope.noise] if bound != "cohen")]
    return controls.select_option(
        "Bound", bounds, "bound", format_func=lambda bound: BOUND_NAMES.get(bound, "Tightest")
    )


def _convert_linf_levels(levels: float, scope: Scope) -> float:
    """Return the radius that covers an ℓ∞ ball of `levels`/255, and render a note on it."""
    first = scope.record_sets[0]
    shape = (
        resources.get_card(first.model).input_shape if first.model else first.runs[0].input_shape
    )
    label = "Values in an image (channels × height × width)"
    size = math.prod(shape) if shape else controls.enter_number(label, "values", 1, 10**8, 3072, 1)
    radius = convert_linf_radius(levels / 255, size, scope.noise)
    note = (
        f"An {NORM_BY_NOISE[scope.noise]} radius of {radius:.3g} covers {levels:g}/255, in an "
        f"image of {size:,} values."
    )
    st.html(markup.format_note(note))
    return radius
