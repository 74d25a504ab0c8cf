"""The defenses that one attack is compared on. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from stn_core.attacks.plan import METHODS
from stn_core.models.card import Card


@dataclass(frozen=True)
class Defense:
    """A model, smoothed at `sigma` or, at 0, used as it is.

    Attributes:
        title: Display name. It is not part of the defense's identity.
        model: The model's name.
        sigma: Standard deviation of the Gaussian smoothing noise.
    """

    title: str = field(compare=False)
    model: str
    sigma: float


def find_sibling_model(cards: Mapping[str, Card], model: str, recipe: str) -> str | None:
    """Find the pretrained model of `recipe` for the same data, inputs and classes as `model`.

    Args:
        cards: The card of each available model, by name.
        model: A key of `cards`.
        recipe: The sibling's recipe.

    Returns:
        The sibling's name, or None if there is none other than `model` itself.
    """
    card = cards[model]
    name = f"{card.data}-{recipe}"
    if name == model or name not in cards:
        return None
    is_compatible = (cards[name].classes, cards[name].input_shape) == (
        card.classes,
        card.input_shape,
    )
    return name if is_compatible else None


def select_defenses(cards: Mapping[str, Card], model: str, sigma: float) -> list[Defense]:
    """Select the baselines for `model`.

    Args:
        cards: The card of each available model, by name.
        model: The model to smooth, a key of `cards`.
        sigma: Standard deviation of its noise.

    Returns:
        An undefended network (or else `model` without noise), a TRADES network if there is one,
        and last the smoothed model.
    """
    plain, trades = (find_sibling_model(cards, model, recipe) for recipe in ("plain", "trades"))
    return [
        Defense("Undefended", plain, 0) if plain else Defense("No smoothing", model, 0),
        *([Defense("TRADES", trades, 0)] if trades else []),
        Defense("STN" if cards[model].recipe in ("stn", "stability") else "Smoothed", model, sigma),
    ]


def select_manual_defenses(cards: Mapping[str, Card], model: str, sigma: float) -> list[Defense]:
    """Like `select_defenses`, with the base classifier of `model` in place of TRADES."""
    baseline, *_, smoothed = select_defenses(cards, model, sigma)
    undefended = [baseline] if baseline.model != model else []
    return [*undefended, Defense("Base", model, 0), replace(smoothed, title="Smoothed")]


def list_applicable_methods(*, has_gradients: bool, has_surrogate: bool) -> list[str]:
    """Return the keys of `METHODS` that work on a model with or without gradients and surrogate."""
    return [
        name
        for name, method in METHODS.items()
        if (has_surrogate if method.uses_surrogate else has_gradients or not method.uses_gradients)
    ]
