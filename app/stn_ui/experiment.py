"""The experiment that all pages show: task, model, image, σ, n and the further settings.

It is parsed from the URL on every read, and changed only by `update_experiment`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import streamlit as st

from stn_core.models.card import Card
from stn_core.reporting.messages import format_percent
from stn_core.server_config import get_server_config
from stn_core.validation import Noise
from stn_ui import gallery, markup, resources, tasks, url_state
from stn_ui.controls import bind_widget
from stn_ui.own_images import get_own_images
from stn_ui.tasks import Task
from stn_ui.url_state import parse_choice, parse_number

GALLERY, UPLOAD, CAMERA, DRAW, TEST_SET = SOURCES = (
    "Gallery",
    "Upload",
    "Camera",
    "Draw",
    "Test set",
)
OWN_SOURCES = (UPLOAD, CAMERA, DRAW)
PARAMETERS = (
    "task",
    "model",
    "source",
    "image",
    "index",
    "sigma",
    "n",
    "confidence",
    "noise",
    "seed",
)
MIN_SIGMA, MAX_SIGMA = 0.01, 1.5
MAX_SEED = 2**53 - 1  # the largest integer that a browser holds exactly
TEST_SET_SIZE = 10_000
VOTE_COUNTS = [step * 10**power for power in range(1, 5) for step in (1, 2, 3, 5)] + [100_000]
CONFIDENCES = [0.9, 0.95, 0.99, 0.999, 0.9999]
# Pages that read recorded votes open at the protocol of published results.
PAGE_DEFAULTS: dict[str, dict[str, Any]] = {
    "choose": {"n": 10_000, "confidence": 0.999},
    "compare": {"n": 10_000, "confidence": 0.999},
}
_CHOSEN_KEY = "chosen_parameters"


@dataclass(frozen=True)
class Experiment:
    """The settings that follow a visitor from page to page.

    Attributes:
        source: One of `SOURCES`.
        image_name: The gallery image, used if `source` is `GALLERY`.
        index: The test image, used if `source` is `TEST_SET`.
        budget: The requested number of votes. Draw only `n`.
    """

    task: Task
    model: str
    source: str
    image_name: str
    index: int
    sigma: float
    budget: int
    confidence: float
    noise: Noise
    seed: int

    @property
    def card(self) -> Card:
        """The model's card."""
        return resources.get_card(self.model)

    @property
    def n(self) -> int:
        """The number of votes to draw: `budget`, within the server's limit."""
        return get_server_config().limit_votes(self.budget)

    def to_parameters(self) -> dict[str, object]:
        """Return the value of each of `PARAMETERS`, or None where it does not apply."""
        image = self.image_name if self.source == GALLERY else None
        index = self.index if self.source == TEST_SET else None
        selection = (self.task.key, self.model, self.source, image, index)
        settings = (self.sigma, self.budget, self.confidence, self.noise, self.seed)
        return dict(zip(PARAMETERS, selection + settings, strict=True))


def _get_defaults(model: str, page: str) -> dict[str, Any]:
    card = resources.get_card(model)
    return {
        "sigma": 0.7 if card.style == "digit" else 0.25,
        "n": 100 if card.is_high_resolution else 300 if resources.is_large(model) else 1000,
        "confidence": 0.95,
        "noise": card.noise,
    } | PAGE_DEFAULTS.get(page, {})


def parse_experiment(parameters: Mapping[str, str], page: str) -> Experiment:
    """Build the experiment that URL `parameters` describe. Invalid values give `page`'s defaults.

    `model` takes precedence over `task`. A visitor's own image always has its own seed.
    """
    all_tasks = tasks.list_tasks()
    task = all_tasks.get(parameters.get("task", ""), tasks.get_default_task())
    model = parse_choice(parameters.get("model"), resources.list_model_names(), task.models[0])
    source = parse_choice(parameters.get("source"), SOURCES, GALLERY)
    seed = int(parse_number(parameters.get("seed"), 0, MAX_SEED, 0))
    own_image = get_own_images().get(source)
    if own_image and own_image.seed != seed:  # the URL is from before this image arrived
        model, seed = own_image.model, own_image.seed
    if source == DRAW and resources.get_card(model).style != "digit":
        model = all_tasks[tasks.DIGIT_TASK].models[0]
    album, defaults = gallery.get_album(resources.get_card(model)), _get_defaults(model, page)
    image_names = list(gallery.read_album(album))
    max_budget = max(VOTE_COUNTS[-1], get_server_config().max_votes)
    return Experiment(
        task=tasks.get_task_of_model(model),
        model=model,
        source=source,
        image_name=parse_choice(
            parameters.get("image"), image_names, gallery.OPENING_IMAGES[album]
        ),
        index=int(parse_number(parameters.get("index"), 0, TEST_SET_SIZE - 1, 0)),
        sigma=parse_number(parameters.get("sigma"), MIN_SIGMA, MAX_SIGMA, defaults["sigma"]),
        budget=int(parse_number(parameters.get("n"), 1, max_budget, defaults["n"])),
        confidence=parse_choice(
            parameters.get("confidence"), CONFIDENCES, defaults["confidence"], format_percent
        ),
        noise=parse_choice(parameters.get("noise"), get_args(Noise), defaults["noise"]),
        seed=seed,
    )


def get_experiment() -> Experiment:
    """Return the experiment in this visitor's URL."""
    return parse_experiment(url_state.get_latest_parameters(), url_state.get_current_page())


def derive_experiment(changes: Mapping[str, object], page: str) -> Experiment:
    """Return the current experiment after `changes` to its parameters, as `page` would show it.

    A setting that the visitor has never moved takes the default of the new model and page. The
    model and the image stay a pair that fits.
    """
    current, changes = get_experiment(), dict(changes)
    parameters = current.to_parameters()
    defaults = _get_defaults(current.model, url_state.get_current_page())
    chosen: set[str] = st.session_state.setdefault(_CHOSEN_KEY, set())
    chosen.update(name for name, default in defaults.items() if parameters[name] != default)
    parameters |= dict.fromkeys(defaults.keys() - chosen)

    if "task" in changes and "model" not in changes and changes["task"] != current.task.key:
        changes["model"] = _find_similar_model(
            current.card, tasks.list_tasks()[str(changes["task"])]
        )
    if "image" in changes or "index" in changes:
        changes.setdefault("source", GALLERY if "image" in changes else TEST_SET)
    card = resources.get_card(str(changes.get("model", current.model)))
    if "source" not in changes and current.source == DRAW and card.style != "digit":
        changes["source"] = GALLERY
    if "source" in changes and current.source in OWN_SOURCES:
        changes.setdefault("seed", 0)

    derived = parse_experiment(url_state.format_parameters(parameters | changes), page)
    # An n that takes a second with a small network can take an hour with a large one.
    if "n" not in changes and resources.is_large(derived.model) > resources.is_large(current.model):
        return replace(derived, budget=min(derived.budget, _get_defaults(derived.model, page)["n"]))
    return derived


def _find_similar_model(card: Card, task: Task) -> str:
    name = f"{task.key}-{card.name.partition('-')[2]}"
    return name if name in task.models else task.models[0]


def update_experiment(page_settings: Mapping[str, object] | None = None, **changes: object) -> None:
    """Change the experiment, as one history entry. Call it from a widget's callback.

    Args:
        page_settings: Changes to the page's own URL parameters, made in the same entry.
        **changes: New values, by their names in `PARAMETERS`.
    """
    own_image = get_own_images().get(str(changes.get("source", get_experiment().source)))
    if own_image and "seed" in changes:
        own_image.seed = int(str(changes["seed"]))
    experiment = derive_experiment(changes, url_state.get_current_page())
    if own_image and experiment.source in OWN_SOURCES:
        own_image.model = experiment.model
    url_state.update_parameters(experiment.to_parameters() | dict(page_settings or {}))


def bind_setting(name: str, value: object) -> dict[str, Any]:
    """Return the keywords that bind a widget to the experiment's parameter `name`."""

    def apply_change(changed: object) -> None:
        changes: dict[str, Any] = {name: changed}
        update_experiment(**changes)

    return bind_widget(name, value, apply_change)


def select_task() -> Task:
    """Render the choice of task and return it."""
    task, all_tasks = get_experiment().task, tasks.list_tasks()
    keys, binding = list(all_tasks), bind_setting("task", task.key)
    titles = {key: each.title for key, each in all_tasks.items()}
    if any(each.is_custom for each in all_tasks.values()):  # a list's labels are not Markdown
        st.selectbox("Task", keys, keys.index(task.key), titles.__getitem__, **binding)
    else:
        st.segmented_control(
            "Task",
            keys,
            default=task.key,
            format_func=titles.__getitem__,
            required=True,
            width="stretch",
            **binding,
        )
    return task


def select_model(allowed: Callable[[str], bool] | None = None) -> str:
    """Render the choice of training method, with its description, and return the model's name.

    Args:
        allowed: Tells which of the task's models to list. The current one is always listed.
    """
    experiment = get_experiment()
    model = experiment.model
    names = [
        name for name in experiment.task.models if name == model or not allowed or allowed(name)
    ]
    with st.container(gap=None):
        if len(names) > 1:
            st.selectbox(
                "Training method",
                names,
                names.index(model),
                tasks.get_method_title,
                filter_mode=None,
                **bind_setting("model", model),
            )
        st.html(markup.format_note(tasks.describe_method(model, experiment.sigma)))
    return model


def select_sigma() -> float:
    """Render the σ slider and return σ."""
    sigma = get_experiment().sigma
    st.slider(
        "Noise σ",
        MIN_SIGMA,
        MAX_SIGMA,
        sigma,
        0.01,
        help="The noise's standard deviation, for pixels from 0 to 1. More noise allows a larger "
        "radius, until the model can no longer tell what it sees.",
        **bind_setting("sigma", sigma),
    )
    return sigma


def select_vote_count(
    options: Sequence[int] | None = None,
    label: str = "Votes n",
    help: str = "The number of noisy copies. More votes allow a larger radius.",
) -> int:
    """Render the n slider and return n.

    Args:
        options: The recorded budgets, in ascending order. The result is the largest one within
            the experiment's budget. None offers what this server lets a visitor draw.
        label: The slider's label.
        help: The slider's tooltip.
    """
    experiment, config = get_experiment(), get_server_config()
    if options is None:
        options = sorted({*map(config.limit_votes, VOTE_COUNTS), config.max_votes, experiment.n})
    n = max((option for option in options if option <= experiment.budget), default=options[0])
    if len(options) > 1:
        st.select_slider(label, options, n, "{:,}".format, help=help, **bind_setting("n", n))
    return n


def select_confidence() -> float:
    """Render the choice of confidence and return it."""
    confidence = get_experiment().confidence
    st.selectbox(
        "Confidence",
        CONFIDENCES,
        CONFIDENCES.index(confidence),
        format_percent,
        help="At 95%, at most 1 certificate in 20 is false. More confidence gives smaller radii.",
        filter_mode=None,
        **bind_setting("confidence", confidence),
    )
    return confidence


def select_noise() -> Noise:
    """Render the choice of noise distribution and return it."""
    noise = get_experiment().noise
    st.segmented_control(
        "Noise",
        get_args(Noise),
        default=noise,
        format_func=str.title,
        required=True,
        help="Gaussian noise certifies an ℓ₂ radius, and Laplace noise an ℓ₁ radius.",
        **bind_setting("noise", noise),
    )
    return noise


def select_seed() -> int:
    """Render the seed field and return the seed."""
    seed = get_experiment().seed
    st.number_input(
        "Seed",
        0,
        MAX_SEED,
        seed,
        help="The same seed gives the same noise. Your own image gets a fresh one, because a "
        "certificate holds only for an image that was chosen without knowing the noise.",
        **bind_setting("seed", seed),
    )
    return seed
