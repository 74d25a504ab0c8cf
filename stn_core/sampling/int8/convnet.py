"""Builds the int8 graph of a `ConvNet` from the activation limits on its card.

Training has already calibrated those limits, so this takes milliseconds where NNCF takes seconds,
and gives the same graph on every machine.
"""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
import openvino as ov
import torch
from openvino import opset13 as ops
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from stn_core.models.convnet import ConvNet
from stn_core.sampling.int8.executor import GraphExecutor, Int8Model, compile_graph, hash_graph

_MAX_WEIGHT = 63
_SILU_MINIMUM = -0.2785


def build_int8_convnet(network: ConvNet, batch_size: int) -> Int8Model:
    """Quantize `network`.

    Args:
        network: A network in evaluation mode that matches its card.
        batch_size: The static batch size.

    Returns:
        A model whose scores are the sum over the network's input views.
    """
    graph = _build_graph(network, batch_size)
    executor = GraphExecutor(partial(compile_graph, graph))

    def forward(images: Tensor) -> Tensor:
        return reduce(torch.add, map(executor, network.get_input_views(images)))

    return Int8Model(forward, hash_graph(graph))


def _build_graph(network: ConvNet, batch_size: int) -> Any:
    """Build an `openvino.Model` from NHWC images to the scores of one input view."""
    channels, height, width = network.card.input_shape
    pixels = ops.parameter([batch_size, height, width, channels], np.float32)
    input_limit, *limits = network.card.activation_limits
    node, offset = ops.transpose(pixels, [0, 3, 1, 2]), 0.0
    # A zero point slows a padded convolution by up to a half. An offset in its bias does not.
    is_padded = any(any(each.padding) for each in network[1:] if isinstance(each, nn.Conv2d))
    for index, layer in enumerate(network):
        if isinstance(layer, nn.Conv2d):
            fused = fuse_conv_bn_eval(layer, network[index + 1])
            if index == 0:
                node, fused = _fold_patches(node, fused)
                node = _quantize_activations(node, -input_limit * 128 / 127, input_limit)
            node = _add_convolution(node, fused, offset)
        elif isinstance(layer, nn.ReLU):
            node = _quantize_activations(ops.relu(node), 0, limits.pop(0))
        elif isinstance(layer, nn.SiLU):
            low, high = _compute_silu_range(limits.pop(0))
            offset = -low if is_padded else 0.0
            node = _quantize_activations(ops.swish(node), low, high, offset)
        elif isinstance(layer, nn.MaxPool2d):
            node = ops.max_pool(node, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2]).output(0)
        elif isinstance(layer, nn.AvgPool2d):
            pooled = ops.avg_pool(node, [2, 2], [0, 0], [0, 0], [2, 2], True)
            node = _quantize_activations(pooled, low + offset, high + offset)
        elif isinstance(layer, nn.Linear):
            node = ops.matmul(ops.reduce_mean(node, [2, 3]), _to_array(layer.weight), False, True)
            node = ops.add(node, _to_array(layer.bias - offset * layer.weight.sum(1)))
    return ov.Model([node], [pixels])


def _fold_patches(node: Any, layer: nn.Conv2d) -> tuple[Any, nn.Conv2d]:
    """Move each 2 × 2 patch of a grayscale input into four channels, if the sums stay equal.

    An int8 instruction multiplies four channels at once, so one channel would use a quarter.
    """
    padding, sizes = int(layer.padding[0]), (layer.kernel_size[0], *list(node.shape)[2:])
    if layer.in_channels > 1 or layer.stride[0] != 2 or any(n % 2 for n in (padding, *sizes)):
        return node, layer
    layer.weight = nn.Parameter(nn.functional.pixel_unshuffle(layer.weight, 2))
    layer.stride, layer.padding = (1, 1), (padding // 2, padding // 2)
    return ops.space_to_depth(node, "blocks_first", 2), layer


def _compute_silu_range(limit: float) -> tuple[float, float]:
    """Span SiLU's minimum to about `limit`, with 0 on a level."""
    scale = (limit - _SILU_MINIMUM) / 255
    zero_point = math.ceil(-_SILU_MINIMUM / scale)
    return -zero_point * scale, (255 - zero_point) * scale


def _to_array(tensor: Tensor | None) -> Any:
    assert tensor is not None
    return tensor.detach().cpu().contiguous().numpy()


def _quantize_activations(node: Any, low: float, high: float, offset: float = 0) -> Any:
    """Round `node` to 256 levels from `low` to `high`, and add `offset`."""
    return ops.fake_quantize(node, *map(np.float32, (low, high, low + offset, high + offset)), 256)


def _add_convolution(node: Any, layer: nn.Conv2d, offset: float) -> Any:
    """Apply `layer` to `node` − `offset`, by subtracting the offset's response from the bias."""
    kernel = _to_array(layer.weight)
    scale = np.abs(kernel).max((1, 2, 3), keepdims=True).clip(1e-12) / _MAX_WEIGHT
    integers, bias = np.rint(kernel / scale), _to_array(layer.bias).reshape(1, -1, 1, 1)
    if offset:
        # Without padding the response is the same at every position, so one suffices.
        shape = list(node.shape)[1:] if any(layer.padding) else kernel.shape[1:]
        inputs = torch.full((1, *shape), offset).double(), torch.tensor(integers * scale).double()
        response = torch.conv2d(*inputs, None, layer.stride, layer.padding)
        bias = bias - _to_array(response.float())
    weights = ops.multiply(ops.convert(ops.constant(integers.astype(np.int8)), np.float32), scale)
    node = ops.convolution(node, weights, layer.stride, layer.padding, layer.padding, [1, 1])
    return ops.add(node, bias)
