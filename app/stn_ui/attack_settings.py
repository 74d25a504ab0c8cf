"""The controls of the Attack page's automatic mode."""

from dataclasses import dataclass

from streamlit.delta_generator import DeltaGenerator

from stn_core.attacks.defenses import find_sibling_model, list_applicable_methods
from stn_core.attacks.plan import METHODS
from stn_core.models.card import Card
from stn_core.reporting.messages import NORM_NAMES
from stn_core.server_config import get_server_config, load_custom_models
from stn_core.validation import Norm
from stn_ui import controls, resources
from stn_ui.experiment import Experiment

# The slider's minimum, maximum and step for each norm.
_EPSILON_RANGES = {"l2": (0.05, 6.0, 0.05), "linf": (0.001, 0.5, 0.001)}
# Radii at which the defenses differ, by kind of image.
_DEFAULT_EPSILONS = {
    "digit": {"l2": 1.25, "linf": 0.1},
    "photo": {"l2": 0.25, "linf": 0.01},
    "large": {"l2": 1.0, "linf": 0.004},
}


@dataclass(frozen=True)
class AttackSettings:
    """The visitor's choices. `should_search` asks for the minimum-perturbation search too."""

    method: str
    norm: Norm
    epsilon: float
    steps: int
    target: int | None
    surrogate: str | None
    should_search: bool


def get_cards() -> dict[str, Card]:
    """Return the card of each model on this server, by name."""
    return {name: resources.get_card(name) for name in resources.list_model_names()}


def get_default_epsilon(card: Card, norm: Norm) -> float:
    """Return an attack radius in `norm` that suits the inputs of the model with `card`."""
    return _DEFAULT_EPSILONS[_get_image_kind(card)][norm]


def get_default_steps(model: str) -> int:
    """Return the default number of gradient steps for `model`, within the server's limit."""
    return get_server_config().limit_steps(10 if resources.is_large(model) else 20)


def list_methods(model: str) -> list[str]:
    """Return the attack methods that work on `model`."""
    # Pretrained models all have gradients, so they need not be loaded yet.
    has_gradients = model not in load_custom_models() or load_custom_models()[model].has_gradients
    has_surrogate = find_sibling_model(get_cards(), model, "madry") is not None
    return list_applicable_methods(has_gradients=has_gradients, has_surrogate=has_surrogate)


def _get_image_kind(card: Card) -> str:
    return "large" if card.is_high_resolution else card.style


def select_attack_settings(
    experiment: Experiment, main: DeltaGenerator, sliders: DeltaGenerator, more: DeltaGenerator
) -> AttackSettings:
    """Render the controls into the containers `main`, `sliders` and `more`, and return them."""
    model, card = experiment.model, experiment.card
    is_large, max_steps = resources.is_large(model), get_server_config().max_steps
    with main:
        method = controls.select_option(
            "Attack",
            list_methods(model),
            "method",
            format_func=lambda name: METHODS[name].title,
            help=" ".join(f"{each.title} {each.description}" for each in METHODS.values()),
            width="stretch",
        )
        norm = controls.select_option(
            "Norm",
            METHODS[method].norms,
            "norm",
            format_func=NORM_NAMES.__getitem__,
            help="ℓ₂ is the length of the whole change. ℓ∞ is the largest change to one pixel.",
        )
    with sliders:
        low, high, step = _EPSILON_RANGES[norm]
        epsilon = controls.select_number(
            f"{NORM_NAMES[norm]} size",
            f"{norm}_{_get_image_kind(card)}",
            low,
            high,
            get_default_epsilon(card, norm),
            step,
            format="%.3f" if norm == "linf" else "%.2f",
        )
    with more:
        steps = get_default_steps(model)
        if max_steps > 1:
            name = "steps_large" if is_large else "steps"
            steps = controls.select_number("Steps", name, 1, max_steps, steps, 1)
        target = controls.select_from_list(
            "Target",
            [None, *card.classes],
            "target",
            format_func=lambda name: "Any other class" if name is None else name,
        )
    with main:
        should_search = not is_large or controls.select_flag(
            "Seek the nearest attack too", "search", help="On a large network that takes a minute."
        )
    return AttackSettings(
        method=method,
        norm=norm,
        epsilon=epsilon,
        steps=steps,
        target=None if target is None else card.classes.index(target),
        surrogate=find_sibling_model(get_cards(), model, "madry"),
        should_search=should_search,
    )
