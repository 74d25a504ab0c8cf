"""The model card: a trained model's metadata, stored as JSON beside its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from stn_core.errors import InputError
from stn_core.models.finetuned_config import FineTunedConfig
from stn_core.paths import PRETRAINED
from stn_core.validation import Noise

CARD_FILE = "card.json"
WEIGHTS_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.pt"
# The recipe of a model that `stn train` did not create.
EXTERNAL_RECIPE = "unknown"

Style = Literal["digit", "photo"]
# A convolution as (channels, kernel, stride, padding), or 2 × 2 pooling.
Layer = tuple[PositiveInt, PositiveInt, PositiveInt, int] | Literal["pool"]


class Accuracy(BaseModel):
    """The base classifier's accuracy without noise and on one noisy draw by σ."""

    measured_on: str
    images: int
    clean: float
    noisy: dict[float, float]


class BackboneConfig(BaseModel):
    """A frozen vision transformer, and how it is run.

    Attributes:
        name: The timm model's name.
        sha256: The digest of its weights file on the hub.
        side: The size that images are downscaled to.
        kept_patches: The number of patches that remain, by the index of the block that prunes.
    """

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=r"^[\w.-]+$")
    sha256: str
    side: PositiveInt
    kept_patches: dict[int, PositiveInt]


class ResizeConfig(BaseModel):
    """How a photo is resized to the model's input size.

    Attributes:
        crop_fraction: The center crop's size relative to the resized photo: timm's `crop_pct`.
        interpolation: The resampling filter.
        keep_aspect_ratio: False if the photo is stretched to the input's aspect ratio.
    """

    model_config = ConfigDict(frozen=True)

    crop_fraction: float = Field(gt=0)
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
    keep_aspect_ratio: bool = True


class Card(BaseModel):
    """A model's metadata. docs/formats.md describes each field."""

    model_config = ConfigDict(frozen=True)

    # Format 2 added `base`, 3 `soft` and `mirror`, and 4 `finetuned` and `resize`.
    format: Literal[1, 2, 3, 4] = 1
    name: str
    data: str
    classes: tuple[str, ...]
    input_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    style: Style
    layers: tuple[Layer, ...]
    recipe: str
    noise: Noise
    sigma_range: tuple[float, float]
    # The commands that produced the weights, in order: more than one after fine-tuning.
    commands: tuple[str, ...]
    sha256: str
    # The int8 clipping limit of the input, then of each convolution's output.
    activation_limits: tuple[float, ...]
    accuracy: Accuracy | None
    base: BackboneConfig | None = None
    # Whether SiLU and average pooling replace ReLU and max pooling.
    soft: bool = False
    # Whether the logits are averaged over the image and its horizontal flip.
    mirror: bool = False
    # None takes the largest center crop, with bicubic interpolation.
    resize: ResizeConfig | None = None
    finetuned: FineTunedConfig | None = None

    @property
    def is_high_resolution(self) -> bool:
        """Whether the input is photo-sized, unlike MNIST's and CIFAR-10's thumbnails."""
        return is_high_resolution(self.input_shape)

    @property
    def has_weights(self) -> bool:
        """False for an untrained `base`, whose directory has only a card."""
        return self.base is None or self.base.sha256 != self.sha256

    def describe_mismatch(self, sigma: float, noise: Noise) -> str | None:
        """Compare noise settings with those that the model was trained for.

        Args:
            sigma: The noise level.
            noise: The noise distribution.

        Returns:
            A note for the user, or None if the settings match.
        """
        low, high = self.sigma_range
        if self.recipe == EXTERNAL_RECIPE:
            reason = "may not have been trained with noise"
        elif high == 0:
            reason = "was trained without noise"
        elif not low <= sigma <= high:
            reason = f"was trained for σ from {low:g} to {high:g}, not {sigma:g}"
        elif noise != self.noise:
            reason = f"was trained with {self.noise.title()} noise, not {noise.title()}"
        else:
            return None
        return f"This model {reason}. The certificate is still true, but expect lower accuracy."


def is_high_resolution(shape: Sequence[int]) -> bool:
    """Tell photo-sized inputs from thumbnails.

    Args:
        shape: An image's or a batch's shape, with the width last.

    Returns:
        Whether the width exceeds 64 pixels.
    """
    return shape[-1] > 64


def shipped_models() -> list[str]:
    """Return the names of the pretrained models, sorted."""
    return sorted(path.parent.name for path in PRETRAINED.glob(f"*/{CARD_FILE}"))


def has_card(model: str | Path) -> bool:
    """Check whether `model` is a pretrained model's name or a directory with a card."""
    return model in shipped_models() or (Path(model) / CARD_FILE).is_file()


def check_unambiguous_name(model: str | Path) -> None:
    """Raise InputError if the string `model` names both a pretrained model and a local one."""
    is_local = any((Path(model) / name).is_file() for name in (CARD_FILE, CHECKPOINT_FILE))
    if is_local and model in shipped_models() and not Path(model).samefile(PRETRAINED / model):
        raise InputError(
            f"{model!r} is both a pretrained model and a model directory here. Write ./{model} "
            f"for the directory, or {PRETRAINED / model} for the pretrained model."
        )


def resolve_model_directory(model: str | Path) -> Path:
    """Find a model's directory.

    Args:
        model: A pretrained model's name, or a directory written by `stn train`. A `Path` is
            always a directory.

    Returns:
        The directory that has its card.
    """
    if model in shipped_models():
        return PRETRAINED / model
    if has_card(model):
        return Path(model)
    raise InputError(
        f"There is no model {str(model)!r}. Expected a directory written by `stn train`, "
        f"or one of {', '.join(shipped_models())}."
    )


def read_card(model: str | Path) -> Card:
    """Read a card of any released format, without loading the weights.

    Args:
        model: As for `resolve_model_directory`.

    Returns:
        The validated card.
    """
    path = resolve_model_directory(model) / CARD_FILE
    try:
        return Card.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["loc"] == ("format",):
            raise InputError(f"{path} is from a newer STN Explorer. Upgrade to open it.") from None
        field = ".".join(map(str, first_error["loc"]))
        message = f"{path} is not a valid model card: {field} {first_error['msg']}."
        raise InputError(message) from None
