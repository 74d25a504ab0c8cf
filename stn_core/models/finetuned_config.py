"""The part of a card that describes a fine-tuned model's backbone. It does not import torch."""

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

# The subdirectory of a model directory that has copies of the backbone's local files.
BACKBONE_DIRECTORY = "backbone"
BACKBONE_WEIGHTS_FILE = "weights.safetensors"


class FineTunedConfig(BaseModel):
    """How to rebuild the backbone of a `FineTunedModel`.

    Attributes:
        name: The backbone's name, as `load_model` takes it.
        sha256: The `sha256` on the backbone's own card.
        copy_name: The name of the backbone's file or directory in `BACKBONE_DIRECTORY`, if it was
            local. It is loaded in place of `name`.
        has_weights_file: Whether `BACKBONE_DIRECTORY` has `BACKBONE_WEIGHTS_FILE`.
        shape, mean, std: The values that were passed to `load_model`, if any.
        feature_count: The size of the head's input.
        is_trained: Whether the model's weights file includes the backbone's weights.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    sha256: str
    copy_name: str | None = Field(None, pattern=r"^model(\.\w+)?$")
    has_weights_file: bool = False
    shape: tuple[int, ...] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    feature_count: PositiveInt
    is_trained: bool = False
