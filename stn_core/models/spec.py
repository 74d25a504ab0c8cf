"""What a user can specify about a model that has no card."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict


class ExternalModelSpec(TypedDict, total=False):
    """The keyword arguments of `load_model`.

    Attributes:
        weights: A safetensors file, or a state dict or checkpoint from `torch.save`.
        shape: The input's channels, height and width.
        mean: The normalization's mean for pixels in [0, 1]: one value, or one per channel.
        std: The normalization's standard deviation, likewise.
        classes: The class names, in index order.
        factory: The "package.module:function" that a fine-tuned model's card may call.
    """

    weights: str | Path
    shape: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    classes: Sequence[str]
    factory: str
