"""Post-training quantization of any exportable module, by torch.export and NNCF."""

import math
from typing import Any

import nncf
import openvino as ov
import torch
from nncf.quantization.range_estimator import RangeEstimatorParametersSet
from openvino.frontend import OpConversionFailure
from torch import Tensor, nn

from stn_core.sampling.int8.executor import to_channels_last
from stn_core.sampling.int8.rewrite import convert_dense_to_convolution, find_constant_nodes

# A dense layer with fewer multiplications per batch stays in float32.
_MIN_MULTIPLIES = 3_000_000


class _ChannelsLastInput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Tensor) -> Any:
        return self.model(batch.permute(0, 3, 1, 2).contiguous() if batch.dim() == 4 else batch)


def export_graph(model: nn.Module, batch: Tensor) -> Any:
    """Convert `model` to a float32 `openvino.Model` for channels-last inputs shaped like `batch`.

    Unlike tracing, torch.export raises an exception on control flow that depends on the input.
    """
    example = to_channels_last(batch).contiguous()
    program = torch.export.export(_ChannelsLastInput(model), (example,))
    try:
        return ov.convert_model(program, input=[list(example.shape)])
    except OpConversionFailure:  # OpenVINO has rules for more primitive operators than composite
        return ov.convert_model(program.run_decompositions(), input=[list(example.shape)])


def quantize_graph(graph: Any, batches: list[Tensor]) -> Any:
    """Quantize the convolutions and dense layers of `graph`.

    Args:
        graph: The result of `export_graph`. It is not modified.
        batches: Calibration inputs, which determine the range of each activation.

    Returns:
        An `openvino.Model` with 7-bit weights and 8-bit activations.
    """
    has_layer_norm = any(node.get_type_name() == "MVN" for node in graph.get_ops())
    quantized = nncf.quantize(
        graph,
        nncf.Dataset([to_channels_last(batch).contiguous().numpy() for batch in batches]),
        subset_size=len(batches),
        preset=nncf.QuantizationPreset.MIXED,  # asymmetric activations, as after SiLU or GELU
        model_type=nncf.ModelType.TRANSFORMER if has_layer_norm else None,
        ignored_scope=nncf.Scope(names=_list_float_operations(graph), validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE,
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
            # SmoothQuant overfits so few images: it doubled the error of DeiT-S.
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=-1),
            # Bias correction takes seconds, and does not make transformers more accurate.
            disable_bias_correction=has_layer_norm,
        ),
    )
    convert_dense_to_convolution(quantized)
    return quantized


def _list_float_operations(graph: Any) -> list[str]:
    """Name the matrix products that int8 does not speed up: small ones, and those of attention."""
    constants = find_constant_nodes(graph)

    def is_float_operation(node: Any) -> bool:
        if node.get_type_name() != "MatMul":
            return node.get_type_name() in ("ScaledDotProductAttention", "Einsum")
        multiply_count = math.prod(node.shape) * list(node.input_value(0).shape)[-1]
        return node.input_value(1).get_node() not in constants or multiply_count < _MIN_MULTIPLIES

    return [node.get_friendly_name() for node in graph.get_ops() if is_float_operation(node)]
