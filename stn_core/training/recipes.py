"""The table of training recipes. It does not import torch, so that `stn --help` stays fast."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stn_core.models.card import Style

# For each option that a recipe accepts, its default by image style.
OptionDefaults = Mapping[str, Mapping[Style, Any]]

NOISE_OPTIONS: OptionDefaults = {
    "noise": {"digit": "gaussian", "photo": "gaussian"},
    "sigma_min": {"digit": 0.0, "photo": 0.0},
    "sigma_max": {"digit": 1.2, "photo": 1.0},
    "sigma_power": {"digit": 1.0, "photo": 2.0},
    "smoothadv": {"digit": 0.0, "photo": 0.0},
}
ATTACK_OPTIONS: OptionDefaults = {
    "epsilon": {"digit": 0.3, "photo": 8 / 255},
    "attack_steps": {"digit": 10, "photo": 5},
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A training method.

    Attributes:
        summary: A phrase for `stn train --help`.
        loss: The name of a function in `losses`.
        perturbation: The name of a function in `perturb`.
        options: The `Plan` fields that the recipe accepts, with their defaults.
        copy_count: How many perturbed copies of a batch the loss requests.
        uses_labels: False if the loss has no label term, so it needs a frozen backbone.
        uses_input_gradients: Whether it differentiates with respect to the images, so that
            cached features are not enough.
    """

    summary: str
    loss: str
    perturbation: str
    options: OptionDefaults = field(default_factory=dict)
    copy_count: int = 1
    uses_labels: bool = True
    uses_input_gradients: bool = False

    @property
    def uses_noise(self) -> bool:
        """Whether the recipe trains for a range of σ."""
        return "sigma_max" in self.options


RECIPES: dict[str, Recipe] = {
    "plain": Recipe(
        summary="uses no noise",
        loss="compute_cross_entropy_loss",
        perturbation="make_identity_sampler",
    ),
    "gaussian": Recipe(
        summary="trains on noisy images",
        loss="compute_cross_entropy_loss",
        perturbation="make_noise_sampler",
        options=NOISE_OPTIONS,
    ),
    "stn": Recipe(
        summary="is the paper's stability training",
        loss="compute_stn_loss",
        perturbation="make_noise_sampler",
        options={**NOISE_OPTIONS, "weight": {"digit": 8.0, "photo": 4.0}},
    ),
    "stability": Recipe(
        summary="is the label-free term of stn, for a frozen backbone",
        loss="compute_stability_loss",
        perturbation="make_noise_sampler",
        options=NOISE_OPTIONS,
        uses_labels=False,
    ),
    "consistency": Recipe(
        summary="makes two noisy copies agree",
        loss="compute_consistency_loss",
        perturbation="make_noise_sampler",
        options={**NOISE_OPTIONS, "weight": {"digit": 5.0, "photo": 10.0}},
        copy_count=2,
    ),
    "margin": Recipe(
        summary="adds an adversarial step to a noisy copy, for larger radii",
        loss="compute_margin_loss",
        perturbation="make_noise_sampler",
        options={**NOISE_OPTIONS, "weight": {"digit": 4.0, "photo": 10.0}},
        uses_input_gradients=True,
    ),
    "trades": Recipe(
        summary="keeps the prediction stable under an ℓ∞ attack",
        loss="compute_trades_loss",
        perturbation="make_kl_attack_sampler",
        options={**ATTACK_OPTIONS, "weight": {"digit": 1.0, "photo": 6.0}},
        uses_input_gradients=True,
    ),
    "madry": Recipe(
        summary="trains on ℓ∞ attacks",
        loss="compute_cross_entropy_loss",
        perturbation="make_cross_entropy_attack_sampler",
        options=ATTACK_OPTIONS,
        uses_input_gradients=True,
    ),
}
RECIPE_OPTION_NAMES = sorted({name for recipe in RECIPES.values() for name in recipe.options})
