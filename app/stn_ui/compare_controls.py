"""The controls of Compare's certified view: which curves to draw, and under which protocol."""

from dataclasses import dataclass

import streamlit as st

from stn_core.certificates.radii import BOUND_NAMES, BOUNDS
from stn_core.evaluation.published import PublishedResult, find_published_results
from stn_core.reporting import palette
from stn_core.validation import MAX_VOTES
from stn_ui import controls, experiment, resources, url_state
from stn_ui.custom_records import RecordSet
from stn_ui.record_scope import Scope

# The paper's methods, by recipe and bound, in the order in which they are drawn. No photo model is
# trained on noise alone, so there PixelDP is its bound on the STN network's votes.
_PAPER_METHODS = {
    ("stn", "renyi"): "STN",
    ("gaussian", "pixeldp"): "PixelDP",
    ("gaussian", "renyi"): "No stability training",
}
_PHOTO_METHODS = {
    ("stability", "renyi"): "STN",
    ("stability", "pixeldp"): "PixelDP",
    ("plain", "renyi"): "No stability training",
}
_LAPLACE_METHODS = {("stn", "renyi"): "STN", ("stn", "pixeldp"): "PixelDP"}
_PRESET_TITLES = {"paper": "The paper's methods", "all": "All models"}
_PUBLISHED_TITLES = {
    "paper": "The paper",
    "later": "Later work",
    "extra_data": "With extra data or diffusion",
    "none": "None",
}


@dataclass(frozen=True)
class CurveOption:
    """A record set under one bound. `method` is the paper's name for that pair, if it has one."""

    record_set: RecordSet
    bound: str
    method: str | None
    style: tuple[str, str]

    @property
    def key(self) -> str:
        """The option's value in the URL."""
        return f"{self.record_set.name}:{self.bound}"

    @property
    def title(self) -> str:
        """The option's text in the list of curves."""
        name = self.record_set.name
        if self.method:
            return f"{self.method} ({name.partition('-')[2]})"
        return f"{name}, {BOUND_NAMES[self.bound]}" if self.bound in BOUND_NAMES else name


@dataclass(frozen=True)
class ComparisonSettings:
    """The visitor's settings. A `sigma` of None is the best σ at each radius."""

    options: list[CurveOption]
    sigma: float | None
    budget: int
    confidence: float
    published: list[PublishedResult]


def select_settings(layout: controls.Layout, scope: Scope) -> ComparisonSettings:
    """Render the controls for the records of `scope`, and return their values."""
    with layout.controls:
        shows_all = _select_preset(scope) == "all"
        options = _select_curves(scope, shows_all)
        is_envelope = controls.select_flag("Best σ at each radius", "envelope", shows_all)
    runs = [run for option in options for run in option.record_set.runs]
    sigmas = sorted({run.sigma for run in runs if run.sigma})
    budgets = sorted({n for run in runs for n in run.budgets})
    with layout.sliders:
        sigma = _select_sigma(sigmas) if sigmas and not is_envelope else None
        help_text = "Each curve uses the most votes that were recorded for it, up to n."
        budget = experiment.select_vote_count(budgets, help=help_text) if budgets else MAX_VOTES
    with layout.more:
        published = _select_published(scope, "later" if shows_all else "paper")
        with st.expander("More settings", key="compare_settings"):
            confidence = experiment.select_confidence()
    return ComparisonSettings(options, sigma, budget, confidence, published)


def _select_preset(scope: Scope) -> str:
    if scope.data is None:
        return "paper"

    def apply_change(preset: str) -> None:
        overrides = dict.fromkeys(("curves", "envelope", "published", "listed", "at"))
        url_state.update_parameters(overrides | {"preset": preset})

    preset = url_state.read_choice("preset", list(_PRESET_TITLES), "paper")
    st.segmented_control(
        "Start from",
        list(_PRESET_TITLES),
        default=preset,
        format_func=_PRESET_TITLES.__getitem__,
        required=True,
        width="stretch",
        **controls.bind_widget("preset", preset, apply_change),
    )
    return preset


def _list_curve_options(scope: Scope) -> list[CurveOption]:
    methods = _PHOTO_METHODS if scope.data == "imagenet" else _PAPER_METHODS
    methods = _LAPLACE_METHODS if scope.noise == "laplace" else methods
    custom_sets = [each for each in scope.record_sets if each.is_custom]
    options = []
    for each in scope.record_sets:
        has_counts = any(run.budgets for run in each.runs)
        for bound in BOUNDS[scope.noise] if has_counts else ["stated"]:
            if each.is_custom:
                method, style = None, palette.get_custom_line_style(custom_sets.index(each), bound)
            else:
                recipe = resources.get_card(each.name).recipe
                method, style = methods.get((recipe, bound)), palette.get_line_style(recipe, bound)
            options.append(CurveOption(each, bound, method, style))
    order = [*methods.values(), None]
    return sorted(options, key=lambda option: order.index(option.method))


def _select_curves(scope: Scope, shows_all: bool) -> list[CurveOption]:
    options = {option.key: option for option in _list_curve_options(scope)}
    keys = controls.select_many(
        "Curves: model and bound",
        list(options),
        "curves",
        [key for key, option in options.items() if _is_default(option, scope, shows_all)],
        format_func={key: option.title for key, option in options.items()}.__getitem__,
        wrap=True,
        help="The model decides how the network votes. The bound turns those votes into a radius.",
    )
    return [options[key] for key in keys]


def _is_default(option: CurveOption, scope: Scope, shows_all: bool) -> bool:
    if option.bound == "stated" or len(scope.record_sets) == 1:
        return True
    if shows_all or scope.data is None:
        return option.bound == ("cohen" if scope.noise == "gaussian" else "renyi")
    # The visitor's own records and the experiment's model join the paper's, under its bound.
    is_selected = option.record_set.name == experiment.get_experiment().model and not scope.focus
    is_added = option.record_set.is_custom or is_selected
    return option.method is not None or (is_added and option.bound == "renyi")


def _select_sigma(sigmas: list[float]) -> float:
    """Render a slider of the recorded σ, at the one nearest to the experiment's."""
    target = experiment.get_experiment().sigma
    if sigmas[0] < experiment.MIN_SIGMA or sigmas[-1] > experiment.MAX_SIGMA:
        # The experiment cannot hold every recorded σ, so this page keeps its own.
        nearest = min(sigmas, key=lambda sigma: abs(sigma - target))
        return controls.select_step("Noise σ", sigmas, "recorded_sigma", nearest)
    sigma = min(sigmas, key=lambda sigma: abs(sigma - target))
    if len(sigmas) > 1:
        binding = experiment.bind_setting("sigma", sigma)
        st.select_slider("Noise σ", sigmas, sigma, "{:.4g}".format, **binding)
    return sigma


def _select_published(scope: Scope, default: str) -> list[PublishedResult]:
    results = find_published_results(scope.data or "", scope.noise)
    if not results:
        return []
    available = {"none", *(result.category for result in results)}
    category = controls.select_from_list(
        "Published results",
        [category for category in _PUBLISHED_TITLES if category in available],
        "published",
        default if default in available else "none",
        format_func=_PUBLISHED_TITLES.__getitem__,
        filter_mode=None,
    )
    return [result for result in results if result.category == category]
