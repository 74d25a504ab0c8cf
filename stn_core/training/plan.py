"""The settings that determine a training run's result."""

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from stn_core.errors import InputError, check_choice
from stn_core.models.card import Style
from stn_core.training.recipes import NOISE_OPTIONS, RECIPE_OPTION_NAMES, RECIPES
from stn_core.validation import Noise, check_integer_range, check_noise, check_seed

_DEFAULT_EPOCHS: dict[Style, int] = {"digit": 12, "photo": 24}
_MIN_DEFAULT_STEPS = 500
DEFAULT_LEARNING_RATE, DEFAULT_BATCH_SIZE = 0.025, 256
# The fields that are passed to `load_model` with `start_from`.
_MODEL_SPEC_FIELDS = ("weights", "shape", "mean", "std", "factory")
_INTEGER_RANGES = {
    "epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "holdout": (0, 10**9),
    "attack_steps": (1, 1000),
}
# The lower limit, upper limit and unit of each float field.
_FLOAT_RANGES = {
    "epsilon": (0, 1, " (an ℓ∞ size for pixels in [0, 1], such as 8/255)"),
    "sigma_power": (0, math.inf, ""),
    "weight": (0, math.inf, ""),
    "smoothadv": (0, math.inf, ""),
    "width": (0.25, 8, ""),
    "bend": (0, 16, " pixels"),
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A training run. None selects the default for the data and the recipe.

    Attributes:
        data: "mnist", "cifar10", or a directory with a subdirectory for each class.
        recipe: A key of `RECIPES`. An option that it does not use raises `InputError`.
        sigma_min, sigma_max, sigma_power: Each image is trained at
            σ = sigma_min + (sigma_max − sigma_min) × u^sigma_power, with u uniform in [0, 1].
        weight: γ for stn, λ for consistency and margin, and β for trades.
        epsilon, attack_steps: The ℓ∞ size and PGD step count of trades and madry.
        smoothadv: The ℓ2 size of an adversarial step on the noisy copies.
        width: A factor on the channel counts of a new network.
        stem: Starts a new network with a convolution at full resolution.
        soft, mirror: Architecture options that reduce the logits' variance under noise. A
            network that starts from this one inherits them.
        no_augment: Disables random shifts and flips.
        bend: The standard deviation of an elastic deformation, in pixels.
        holdout: How many training images to set aside and measure accuracy on.
        measure_on: A directory of test images to measure accuracy on.
        start_from: A model to fine-tune, as `load_model` names it. A ConvNet from `train` is
            trained whole. Any other model is a frozen backbone under a new head.
        train_all: Also train the backbone's weights.
        weights, shape, mean, std, factory: What `load_model` needs for `start_from`. Without
            `start_from`, `shape` is the input shape of a new network for a directory.
    """

    data: str
    recipe: str
    noise: Noise = "gaussian"
    epochs: int | None = None
    sigma_min: float | None = None
    sigma_max: float | None = None
    sigma_power: float | None = None
    weight: float | None = None
    epsilon: float | None = None
    attack_steps: int | None = None
    smoothadv: float | None = None
    width: float | None = None
    stem: bool = False
    soft: bool = False
    mirror: bool = False
    no_augment: bool = False
    bend: float = 0
    learning_rate: float | None = None
    batch_size: int | None = None
    holdout: int = 0
    measure_on: str | None = None
    start_from: str | None = None
    train_all: bool = False
    weights: str | None = None
    shape: Sequence[int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    factory: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        # A checkpoint stores only built-in types, and compares them on resuming.
        for name, value in vars(self).items():
            if isinstance(value, os.PathLike):
                object.__setattr__(self, name, format_path(value))
            elif isinstance(value, list | tuple):
                object.__setattr__(self, name, tuple(value))
        check_choice("recipe", self.recipe, RECIPES)
        check_noise(1 if self.sigma_max is None else self.sigma_max, self.noise)
        check_seed(self.seed)
        self._check_ranges()
        for name in _list_unused_options(self.recipe):
            value = getattr(self, name)
            # A default noise setting has no effect, and released cards list those for all recipes.
            if value is not None and value not in NOISE_OPTIONS.get(name, {}).values():
                recipes = ", ".join(key for key in RECIPES if name in RECIPES[key].options)
                raise InputError(
                    f"The {self.recipe} recipe does not use {name}, got {value}. "
                    f"It applies to {recipes}."
                )
        for name in ("width", "stem"):
            if getattr(self, name) and self.start_from:
                raise InputError(
                    f"{name} is for a new network, got start_from={self.start_from!r}."
                )
        if not self.start_from and (names := sorted(self.model_spec.keys() - {"shape"})):
            raise InputError(f"{names[0]} describes the start_from model, got start_from=None.")
        if self.holdout and self.measure_on:
            raise InputError("Expected holdout or measure_on, got both.")

    def _check_ranges(self) -> None:
        for name, limits in _INTEGER_RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_integer_range(name, value, *limits)
        sigma_limits = {"sigma_min": (0, self.sigma_max or math.inf, ", up to sigma_max")}
        for name, (low, high, unit) in (_FLOAT_RANGES | sigma_limits).items():
            value = getattr(self, name)
            if value is not None and not (low <= value <= high and math.isfinite(value)):
                raise InputError(f"{name} must be in [{low:g}, {high:g}]{unit}, got {value:g}.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate must be positive, got {self.learning_rate:g}.")

    @property
    def model_spec(self) -> dict[str, Any]:
        """The keyword arguments of `load_model` for `start_from`."""
        values = {name: getattr(self, name) for name in _MODEL_SPEC_FIELDS}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The σ range of a plan with resolved defaults; (0, 0) for a recipe without noise."""
        return self.sigma_min or 0, self.sigma_max or 0

    def with_defaults(self, style: Style, image_count: int, **overrides: Any) -> "Plan":
        """Return the plan with its defaults resolved and its recipe's unused options cleared.

        Args:
            style: The style of the training images.
            image_count: The size of the training set. A small one gets more epochs.
            overrides: Defaults that replace those of a new network, by field name.
        """
        batch_count = math.ceil(image_count / (self.batch_size or DEFAULT_BATCH_SIZE))
        defaults: dict[str, Any] = {
            "epochs": max(_DEFAULT_EPOCHS[style], _MIN_DEFAULT_STEPS // batch_count),
            "learning_rate": DEFAULT_LEARNING_RATE,
            "batch_size": DEFAULT_BATCH_SIZE,
            **{name: values[style] for name, values in RECIPES[self.recipe].options.items()},
            **overrides,
        }
        changes = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return replace(self, **changes | _get_cleared_options(self.recipe))

    def format_command(self, out: str) -> str:
        """Return the `stn train` command that repeats this run, with `out` as its --out."""
        words, unused = ["stn", "train"], _list_unused_options(self.recipe)
        for name, value in asdict(self).items():
            is_set = value or (value == 0 and name in ("seed", "weight", "sigma_power", "epsilon"))
            if is_set and name not in unused:
                text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
        return shlex.join([*words, "--out", out])


def migrate_format_1_plan(stored: Mapping[str, Any]) -> Plan:
    """Read the plan of a format 1 checkpoint, which has 0 for None and keeps unused options."""
    values = {name: value for name, value in stored.items() if value != 0}
    if RECIPES[stored["recipe"]].uses_noise:
        values = {"sigma_min": 0.0, "smoothadv": 0.0} | values
    return Plan(**values | _get_cleared_options(stored["recipe"]))


def format_path(path: os.PathLike[str]) -> str:
    """Prefix a relative path with "./", so that it is not read as a model or data set name."""
    return os.path.join(os.curdir, path)  # noqa: PTH118 (pathlib drops the prefix)


def _list_unused_options(recipe: str) -> list[str]:
    return [name for name in RECIPE_OPTION_NAMES if name not in RECIPES[recipe].options]


def _get_cleared_options(recipe: str) -> dict[str, Any]:
    unused = _list_unused_options(recipe)
    return {field.name: field.default for field in fields(Plan) if field.name in unused}
