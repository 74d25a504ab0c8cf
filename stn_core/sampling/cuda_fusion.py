"""A Triton kernel that applies a convolution's bias, activation and pooling in one memory pass."""

import math
from typing import Any

import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

_BLOCK_SIZE = 1024
_ACTIVATIONS = (nn.ReLU, nn.SiLU)


@triton.jit  # type: ignore[untyped-decorator]
def _apply_epilogue(
    inputs: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    is_silu: tl.constexpr,
    window: tl.constexpr,
    is_average: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    image_index = tl.program_id(0).to(tl.int64)
    output_size = (height // window) * (width // window) * channels
    offsets = tl.program_id(1) * block_size + tl.arange(0, block_size)
    mask, channel, pixel = offsets < output_size, offsets % channels, offsets // channels
    row, column = pixel // (width // window) * window, pixel % (width // window) * window
    corner = inputs + image_index * (height * width * channels)
    corner += (row * width + column) * channels + channel
    bias = tl.load(biases + channel).to(tl.float32)
    # 0 is the identity of both the mean and the maximum, which only follows ReLU.
    result = tl.zeros([block_size], tl.float32)
    for index in tl.static_range(window * window):
        shift = (index // window * width + index % window) * channels
        value = tl.load(corner + shift, mask).to(tl.float32) + bias
        if is_silu:
            value = value * tl.sigmoid(value)
        else:
            value = tl.maximum(value, 0.0, tl.PropagateNan.ALL)
        if is_average:
            result += value / (window * window)
        else:
            result = tl.maximum(result, value, tl.PropagateNan.ALL)
    tl.store(outputs + image_index * output_size + offsets, result, mask)


class FusedConvBlock(nn.Module):
    """A convolution with bias, ReLU or SiLU, and optional 2 × 2 pooling. Inference only."""

    def __init__(self, conv: nn.Conv2d, activation: nn.Module, pooling: nn.Module | None) -> None:
        super().__init__()
        self.conv, self.is_silu = conv, isinstance(activation, nn.SiLU)
        self.window, self.is_average = 2 if pooling else 1, not isinstance(pooling, nn.MaxPool2d)

    def forward(self, inputs: Tensor) -> Tensor:
        conv = self.conv
        features = F.conv2d(
            inputs, conv.weight, None, conv.stride, conv.padding, conv.dilation, conv.groups
        )
        features = features.permute(0, 2, 3, 1).contiguous()
        image_count, height, width, channels = features.shape
        output_shape = height // self.window, width // self.window, channels
        outputs = features.new_empty(image_count, *output_shape)
        grid = image_count, math.ceil(math.prod(output_shape) / _BLOCK_SIZE)
        options = self.is_silu, self.window, self.is_average, _BLOCK_SIZE
        _apply_epilogue[grid](features, conv.bias, outputs, height, width, channels, *options)
        return outputs.permute(0, 3, 1, 2)


def fuse_conv_blocks(model: nn.Module) -> None:
    """Replace each matching run of layers in an `nn.Sequential` of `model` by a `FusedConvBlock`.

    `model` is modified in place, so it must be an inference copy, with BatchNorm folded.
    """
    for sequence in [module for module in model.modules() if isinstance(module, nn.Sequential)]:
        indices = [i for i, layer in enumerate(sequence) if type(layer) is not nn.Identity]
        layers: list[Any] = [*(sequence[index] for index in indices), None, None]
        for position, index in enumerate(indices):
            conv, activation, pooling = layers[position : position + 3]
            if not _is_fusable_conv(conv) or type(activation) not in _ACTIVATIONS:
                continue
            pooling = pooling if _is_fusable_pooling(pooling, activation) else None
            sequence[index] = FusedConvBlock(conv, activation, pooling)
            for fused_index in indices[position + 1 : position + (3 if pooling else 2)]:
                sequence[fused_index] = nn.Identity()


def _is_fusable_conv(layer: Any) -> bool:
    return type(layer) is nn.Conv2d and layer.bias is not None and layer.padding_mode == "zeros"


def _is_fusable_pooling(layer: Any, activation: nn.Module) -> bool:
    expected = nn.AvgPool2d(2) if isinstance(activation, nn.SiLU) else nn.MaxPool2d(2)
    options = (name for name in vars(expected) if not name.startswith(("_", "training")))
    return type(layer) is type(expected) and all(
        getattr(layer, name) == getattr(expected, name) for name in options
    )
