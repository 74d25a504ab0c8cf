"""A new linear head on any backbone, as `stn train --start-from` makes it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.base import BaseClassifier
from stn_core.models.card import has_card, read_card
from stn_core.models.external import is_factory_name
from stn_core.models.features import FeatureExtractor
from stn_core.models.finetuned_config import (
    BACKBONE_DIRECTORY,
    BACKBONE_WEIGHTS_FILE,
    FineTunedConfig,
)


class LinearHead(nn.Module):
    """A linear classifier of standardized features. Its weights start at zero."""

    mean: Tensor
    std: Tensor

    def __init__(self, feature_count: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("std", torch.ones(()))
        self.weight = nn.Parameter(torch.zeros(num_classes, feature_count))
        self.bias = nn.Parameter(torch.zeros(num_classes))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear((features - self.mean) / self.std, self.weight, self.bias)


class FineTunedModel(BaseClassifier):
    """Maps NCHW images in [0, 1] to logits, with a `LinearHead` on a backbone's features.

    The backbone always runs in evaluation mode, so BatchNorm keeps its pretrained statistics.

    Args:
        extractor: The backbone without its last layer.
        config: Where the backbone came from, and whether it is trained.
        num_classes: The number of logits.
    """

    preferred_precisions = ("int8", "float16", "bfloat16", "float32")

    def __init__(
        self, extractor: FeatureExtractor, config: FineTunedConfig, num_classes: int
    ) -> None:
        super().__init__()
        self.config = config
        self.extractor = extractor.requires_grad_(config.is_trained)
        self.head = LinearHead(config.feature_count, num_classes)
        self.cpu_batch_size = extractor.classifier.cpu_batch_size

    @property
    def trainable_module(self) -> nn.Module:
        """The head, and the backbone if it is trained."""
        return self if self.config.is_trained else nn.ModuleDict({"head": self.head})

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the head only."""
        self.training = self.head.training = mode
        return self

    def forward(self, images: Tensor) -> Any:
        return self.head(self.extractor(images))


def build_finetuned_model(
    config: FineTunedConfig,
    directory: Path,
    num_classes: int,
    *,
    factory: str | None,
    load_backbone: Callable[..., BaseClassifier],
) -> FineTunedModel:
    """Load the backbone that a card names, and add an untrained head.

    A card may come from anyone, so a factory that it names is called only if `factory` repeats it.

    Args:
        config: The card's description of the backbone.
        directory: The model directory.
        num_classes: The number of classes on the card.
        factory: The "package.module:function" that the caller allows.
        load_backbone: `load_model`.

    Returns:
        The model, ready for its weights file.
    """
    copies = directory / BACKBONE_DIRECTORY
    source = str(copies / config.copy_name) if config.copy_name else config.name
    if config.copy_name and not Path(source).exists():
        raise InputError(f"{source} is missing. Copy the whole model directory {directory}.")
    expected_factory = source if not config.copy_name and is_factory_name(source) else None
    if factory is not None and expected_factory is None:
        raise InputError(f"{directory} is not built by a factory, got factory={factory!r}.")
    if factory != expected_factory:
        raise InputError(
            f"Loading {directory} would import and call {source!r}, which its card names. If you "
            "trust that code, repeat its name in --factory, or in factory= of load_model."
        )
    if has_card(source) and read_card(source).finetuned:
        raise InputError(f"The backbone of {directory} is itself fine-tuned, which is not valid.")
    spec = config.model_dump(include={"shape", "mean", "std"}, exclude_none=True)
    if config.has_weights_file:
        spec["weights"] = copies / BACKBONE_WEIGHTS_FILE
    backbone = load_backbone(source, **spec)
    if backbone.card.sha256 != config.sha256:
        raise InputError(
            f"{directory} was trained on a backbone {config.name!r} with SHA-256 "
            f"{config.sha256[:12]}, but that backbone now has {backbone.card.sha256[:12]}."
        )
    return FineTunedModel(FeatureExtractor(backbone), config, num_classes)
