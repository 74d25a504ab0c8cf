"""The convolutional network that `stn train` creates, and its two standard architectures."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stn_core.models.base import BaseClassifier
from stn_core.models.card import Layer

# Both start with a strided convolution. Noise masks the highest frequencies, so computing at
# full resolution adds little accuracy.
DIGIT_LAYERS: tuple[Layer, ...] = (
    (64, 6, 2, 2),
    "pool",
    (128, 3, 1, 0),
    (192, 3, 1, 0),
    (192, 3, 1, 0),
)
PHOTO_LAYERS: tuple[Layer, ...] = (
    (64, 4, 2, 1),
    (64, 3, 1, 1),
    "pool",
    (128, 3, 1, 1),
    (128, 3, 1, 1),
    "pool",
    (256, 3, 1, 1),
    (256, 3, 1, 1),
    (256, 1, 1, 0),
)
# An optional first layer at full resolution. It can threshold the pixels before they are mixed,
# which is how a network resists ℓ∞ attacks on digits.
STEM_LAYER: Layer = (16, 3, 1, 1)


def scale_channels(layers: Sequence[Layer], factor: float) -> tuple[Layer, ...]:
    """Scale the width of an architecture.

    Args:
        layers: The architecture.
        factor: The multiplier for each convolution's channels.

    Returns:
        The layers, with channels rounded to multiples of 16, for which kernels are fastest.
    """
    return tuple(
        layer if layer == "pool" else (16 * max(1, round(layer[0] * factor / 16)), *layer[1:])
        for layer in layers
    )


class ConvNet(BaseClassifier, nn.Sequential):
    """Maps NCHW images in [0, 1] to logits. The first BatchNorm normalizes the input.

    Args:
        layers: The convolution and pooling layers.
        channels: The number of input channels.
        num_classes: The number of logits.
        soft: Whether to use SiLU and average pooling instead of ReLU and max pooling.
        mirror: Whether to average the logits of the image and of its horizontal flip.
    """

    preferred_precisions = ("int8", "float16", "float32")
    cpu_batch_size = 50
    supports_graph_capture = True

    def __init__(
        self,
        layers: Sequence[Layer],
        channels: int,
        num_classes: int,
        *,
        soft: bool = False,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        self.mirror = mirror
        for layer in layers:
            if layer == "pool":
                self.append(nn.AvgPool2d(2) if soft else nn.MaxPool2d(2))
                continue
            width, kernel, stride, padding = layer
            self.append(nn.Conv2d(channels, width, kernel, stride, padding, bias=False))
            self.append(nn.BatchNorm2d(width))
            self.append(nn.SiLU() if soft else nn.ReLU(inplace=True))
            channels = width
        self.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes)])

    def get_input_views(self, images: Tensor) -> list[Tensor]:
        """Return the views of `images` whose logits are averaged, which reduces their variance."""
        return [images, images.flip(-1)] if self.mirror else [images]

    def forward(self, images: Tensor) -> Tensor:
        scores: list[Tensor] = list(map(super().forward, self.get_input_views(images)))
        return torch.stack(scores).mean(0) if self.mirror else scores[0]

    def __getitem__(self, index: slice | int) -> Any:
        # Sequential creates a slice by calling the class, whose constructor has other parameters.
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else list(self)[index]
