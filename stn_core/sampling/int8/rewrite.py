"""Rewrites the dense layers of a quantized OpenVINO graph as 1 × 1 convolutions.

Without VNNI, OpenVINO's int8 matrix product is no faster than float32 and applies activations in
a separate pass. Its int8 convolution computes the same sums twice as fast, and fuses them.
"""

from typing import Any

import numpy as np
from openvino import opset13 as ops
from openvino.utils.node_factory import NodeFactory

# Operations that the CPU plugin fuses into a preceding convolution.
_FUSED_TYPES = frozenset({"Add", "Multiply", "Gelu", "Relu", "Swish", "FakeQuantize"})


def convert_dense_to_convolution(graph: Any) -> None:
    """Replace each matrix product with int8 weights in `graph`, in place.

    Args:
        graph: An `openvino.Model` with static shapes.
    """
    constants = find_constant_nodes(graph)
    # The NCHW equivalent of each converted node. The rows of a matrix become its width.
    converted: dict[Any, Any] = {}
    for node in graph.get_ordered_ops():
        if node in constants or not node.inputs():
            continue
        data, *operands = node.input_values()
        if not all(operand.get_node() in constants for operand in operands):
            continue
        source = converted.get(data.get_node())
        if _is_quantized_dense(node):
            converted[node] = _build_convolution(node, source or _to_channels_first(data))
        elif source and node.get_type_name() in _FUSED_TYPES and _is_per_channel(node):
            factory = NodeFactory("opset13")
            arguments = [source, *map(_to_channels_first, operands)]
            converted[node] = factory.create(node.get_type_name(), arguments, node.get_attributes())
    for node, replacement in converted.items():
        restored = ops.reshape(ops.transpose(replacement, [0, 2, 3, 1]), list(node.shape), False)
        node.output(0).replace(restored.output(0))
    graph.validate_nodes_and_infer_types()


def find_constant_nodes(graph: Any) -> set[Any]:
    """Return the nodes of `graph` whose values do not depend on its input."""
    constants: set[Any] = set()
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "Parameter" and all(
            value.get_node() in constants for value in node.input_values()
        ):
            constants.add(node)
    return constants


def _is_quantized_dense(node: Any) -> bool:
    return (
        node.get_type_name() == "MatMul"
        # Quantized weights are integers times a scale.
        and node.input_value(1).get_node().get_type_name() == "Multiply"
        and len(node.input_value(1).shape) == 2
        and not node.get_attributes()["transpose_a"]
    )


def _is_per_channel(node: Any) -> bool:
    """Whether the constant operands of `node` vary at most along the last axis."""
    shapes = [list(operand.shape) for operand in node.input_values()[1:]]
    return all(np.prod(shape[:-1]) == 1 for shape in shapes)


def _to_channels_first(value: Any) -> Any:
    channel_count = (list(value.shape) or [1])[-1]
    return ops.transpose(ops.reshape(value, [1, 1, -1, channel_count], False), [0, 3, 1, 2])


def _build_convolution(dense: Any, data: Any) -> Any:
    weights = dense.input_value(1)
    if not dense.get_attributes()["transpose_b"]:
        weights = ops.transpose(weights, [1, 0])
    kernel = ops.reshape(weights, [*weights.shape, 1, 1], False)
    return ops.convolution(data, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
