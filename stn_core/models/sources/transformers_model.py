"""Load a transformers image classifier, with the preprocessing of its image processor."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.card import ResizeConfig
from stn_core.models.sources.checkpoints import Checkpoint
from stn_core.models.sources.common import LoadedNetwork, import_extra

# ConvNeXt's processor, which ResNets also use, stretches instead of cropping from this size up.
_MIN_STRETCHED_SIZE = 384


def load_transformers_model(name: str, checkpoint: Checkpoint | None) -> LoadedNetwork:
    """Load a classifier without running code from its repository.

    Args:
        name: A hub name, or a directory written by `save_pretrained`.
        checkpoint: Weights to use instead of the repository's.

    Returns:
        The network. Its input is not stated if it has no image processor.
    """
    transformers = import_extra("transformers", "transformers")
    try:
        network = _load_network(transformers, name, checkpoint)
    except InputError:
        raise
    except Exception as error:  # the hub's clients have no common exception class
        raise InputError(
            f"There is no model {name!r}: it is not a directory written by `stn train`, and "
            f"transformers could not load it as an image classifier. {str(error)[:300]}"
        ) from None
    labels = [label for _, label in sorted(network.config.id2label.items())]
    # ImageNet's labels list every synonym: "tench, Tinca tinca".
    classes = [label.partition(",")[0] for label in labels] if len(labels) >= 1000 else labels
    loaded = LoadedNetwork(network, classes=None if labels[0] == "LABEL_0" else classes)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):
        return loaded
    return _apply_processor_settings(loaded, processor)


def _load_network(transformers: Any, name: str, checkpoint: Checkpoint | None) -> Any:
    model_class = transformers.AutoModelForImageClassification
    if checkpoint is None:
        network, report = model_class.from_pretrained(
            name, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
        if missing := sorted(k for k in report["missing_keys"] if "num_batches_tracked" not in k):
            raise InputError(f"{name} is not a trained classifier: it has no {missing[0]}.")
        return network

    def build_network(num_classes: int | None = None) -> Any:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        config.num_labels = num_classes or config.num_labels
        return model_class.from_config(config, trust_remote_code=False)

    return checkpoint.create_network(build_network)


def _apply_processor_settings(loaded: LoadedNetwork, processor: Any) -> LoadedNetwork:
    """Measure the normalization on uniform images, since each processor has its own options."""
    is_grayscale = getattr(loaded.network.config, "num_channels", 3) == 1
    images = [Image.new("RGB", (64, 64), color) for color in ("black", "white", "red")]
    images = [image.convert("L") for image in images] if is_grayscale else images
    inputs = processor(images, return_tensors="pt")["pixel_values"]
    _, channels, height, width = inputs.shape
    black, white, red = inputs[:, :, height // 2, width // 2].double()
    mean, std, network = -black / (white - black), 1 / (white - black), loaded.network
    if channels == 3 and red[2] == white[2]:
        mean, std, network = mean.flip(0), std.flip(0), nn.Sequential(_ReverseChannels(), network)
    # Rounding recovers the processor's constants from its float32 results.
    mean, std = mean.round(decimals=5) + 0, std.round(decimals=5)
    return replace(
        loaded,
        network=network,
        shape=(channels, height, width),
        mean=mean.tolist(),
        std=std.tolist(),
        resize=_read_resize_config(processor, height),
    )


def _read_resize_config(processor: Any, height: int) -> ResizeConfig | None:
    if not getattr(processor, "size", None):
        return None
    shortest_edge = processor.size.get("shortest_edge")
    crop_fraction = height / (shortest_edge or processor.size.get("height") or height)
    keep_aspect_ratio = bool(shortest_edge)
    if crop_pct := getattr(processor, "crop_pct", None):
        keep_aspect_ratio = height < _MIN_STRETCHED_SIZE
        crop_fraction = crop_pct if keep_aspect_ratio else 1
    interpolation: Any = Image.Resampling(processor.resample).name.lower()
    return ResizeConfig(
        crop_fraction=crop_fraction,
        interpolation=interpolation,
        keep_aspect_ratio=keep_aspect_ratio,
    )


class _ReverseChannels(nn.Module):
    """Converts RGB to BGR."""

    def forward(self, images: Tensor) -> Tensor:
        return torch.flip(images, [1])
