"""Engines: functions from a batch to labels, each the fastest for its precision and device."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast, get_args

import torch
from torch import Tensor, nn

from stn_core.errors import InputError, check_choice
from stn_core.models.base import BaseClassifier
from stn_core.models.inference import (
    Forward,
    compute_validated_scores,
    copy_for_inference,
    optimize_for_inference,
)
from stn_core.models.module_hash import hash_module
from stn_core.models.outputs import adapt_outputs
from stn_core.runtime import set_cuda_tf32
from stn_core.sampling.cuda import GraphedFunction
from stn_core.sampling.devices import has_fast_bfloat16, has_fast_int8, has_triton
from stn_core.sampling.noise import reshape_to_batch
from stn_core.validation import Precision

if TYPE_CHECKING:
    from stn_core.models.convnet import ConvNet

# Above this error in the scores, int8 changes too many votes to be a default.
_MAX_INT8_RELATIVE_ERROR = 0.4
# The largest σ that int8 is calibrated on, for a model whose card gives none.
_DEFAULT_CALIBRATION_SIGMA = 0.75


@dataclass(frozen=True)
class Engine:
    """A base classifier, ready to vote.

    Attributes:
        predict: Maps a batch to labels, with `num_classes` where the scores are not finite.
        num_classes: The number of classes.
        precision: The arithmetic that it uses; never "auto".
        batch_size: The batch size that it is fastest at.
        identifier: A digest of the weights and scales of an int8 engine, and otherwise None.
    """

    predict: Forward
    num_classes: int
    precision: Precision
    batch_size: int
    identifier: str | None = None


def choose_precision(
    requested: Precision,
    device: torch.device,
    classifier: BaseClassifier | None,
    *,
    allow_int8: bool = True,
) -> Precision:
    """Validate a precision, or resolve "auto".

    Args:
        requested: The user's choice.
        device: The device that computes.
        classifier: The model if it matches its card. Otherwise None, which keeps 32 bits.
        allow_int8: Whether "auto" may choose int8.

    Returns:
        `requested`, or the first of the model's preferred precisions that is fast on `device`.
    """
    check_choice("precision", requested, get_args(Precision))
    is_cuda = device.type == "cuda"
    if requested == "int8" and not has_fast_int8(device):
        raise InputError(
            f'precision="int8" needs device="cpu" on an x86 processor with AVX2, got {device}.'
        )
    if requested == "tf32" and not is_cuda:
        raise InputError(f'precision="tf32" needs a CUDA device, got {device}.')
    if requested != "auto":
        return requested
    is_fast = {
        "int8": allow_int8 and has_fast_int8(device),
        "float16": is_cuda,
        "bfloat16": has_fast_bfloat16(device),
    }
    preferred = classifier.preferred_precisions if classifier is not None else ()
    return next((p for p in preferred if is_fast.get(p)), "tf32" if is_cuda else "float32")


def choose_batch_size(model: nn.Module, shape: tuple[int, ...], device: torch.device) -> int:
    """Choose a batch size that fills an accelerator, or that fits one CPU core's cache."""
    value_count = math.prod(shape)
    if device.type != "cpu":
        return 1 << max(0, min(12, int(math.log2(2**24 / value_count))))
    if isinstance(model, BaseClassifier) and model.cpu_batch_size:
        return model.cpu_batch_size
    if value_count > 2**14:
        return max(1, 800_000 // value_count)
    if not any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
        return 250  # dense layers use each weight once per input, and have small activations
    return 50 if value_count <= 2**10 else 25


@torch.no_grad()
def build_engine(
    model: nn.Module,
    shape: tuple[int, ...],
    precision: Precision,
    device: torch.device,
    batch_size: int | None = None,
) -> Engine:
    """Build an engine from a private copy of `model`.

    Args:
        model: Maps a batch of inputs to class scores. It is not modified.
        shape: The shape of one input.
        precision: "auto" skips int8 if the model cannot be exported, or if int8 distorts it.
        device: The device that computes.
        batch_size: Inputs per forward pass, or None to choose it.

    Returns:
        An engine whose label for an input does not depend on the rest of the batch.
    """
    classifier = model if isinstance(model, BaseClassifier) and model.matches_card() else None
    if choose_precision(precision, device, classifier) == "int8":
        # Only the card of a ConvNet lists layers.
        if classifier is not None and classifier.card.layers and classifier.card.activation_limits:
            batch_size = batch_size or choose_batch_size(model, shape, device)
            return _build_convnet_engine(cast("ConvNet", classifier), batch_size)
        is_required = precision == "int8"
        if engine := _build_int8_engine(model, classifier, shape, batch_size, is_required):
            return engine
    precision = choose_precision(precision, device, classifier, allow_int8=False)
    is_graphed = (
        device.type == "cuda" and classifier is not None and classifier.supports_graph_capture
    )
    forward, num_classes = build_torch_forward(
        copy_for_inference(model), shape, precision, device, fuse_kernels=is_graphed
    )
    predict = _make_predictor(forward, num_classes)
    if is_graphed:
        predict = GraphedFunction(predict)
    batch_size = batch_size or choose_batch_size(model, shape, device)
    return Engine(predict, num_classes, precision, batch_size)


def build_torch_forward(
    model: nn.Module,
    shape: tuple[int, ...],
    precision: Precision,
    device: torch.device,
    *,
    fuse_kernels: bool = False,
) -> tuple[Forward, int]:
    """Validate and optimize a module for inference in torch.

    Args:
        model: A result of `copy_for_inference`, which this modifies.
        shape: The shape of one input.
        precision: A floating-point precision.
        device: The device that computes.
        fuse_kernels: Whether to use fused CUDA kernels, which have no gradients.

    Returns:
        The function from a batch to scores, and the number of classes.
    """
    model, probe, scores = _validate_model(model, shape, device)
    model = optimize_for_inference(model, probe, scores)
    forward: Forward = model.__call__
    if precision in ("float16", "bfloat16"):
        dtype = getattr(torch, precision)
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)  # once, where autocast would convert for every batch
        forward = torch.autocast(device.type, dtype, cache_enabled=False)(forward)
    elif device.type == "cuda":
        forward = set_cuda_tf32(precision == "tf32")(forward)
    if fuse_kernels and has_triton(device):
        from stn_core.sampling.cuda_fusion import fuse_conv_blocks

        fuse_conv_blocks(model)
    return forward, scores.shape[1]


def _validate_model(
    model: nn.Module, shape: tuple[int, ...], device: torch.device
) -> tuple[nn.Module, Tensor, Tensor]:
    """Return `model` in float32 on `device`, a fixed probe batch, and its validated scores."""
    flat = torch.rand(2 * math.prod(shape), generator=torch.Generator().manual_seed(0))
    probe = reshape_to_batch(flat.to(device), shape)
    model = adapt_outputs(model.float().to(device), probe)
    return model, probe, compute_validated_scores(model, probe)


def _make_predictor(forward: Forward, num_classes: int) -> Forward:
    def predict(images: Tensor) -> Tensor:
        top_scores, labels = forward(images).max(1)
        return labels.masked_fill_(~top_scores.isfinite(), num_classes)

    return predict


def _build_convnet_engine(network: "ConvNet", batch_size: int) -> Engine:
    from stn_core.sampling.int8.convnet import build_int8_convnet

    quantized = build_int8_convnet(cast("ConvNet", copy_for_inference(network)), batch_size)

    def predict(images: Tensor) -> Tensor:
        return quantized.forward(images).argmax(1)  # bounded integers cannot produce NaN

    return Engine(predict, len(network.card.classes), "int8", batch_size, quantized.identifier)


def _choose_graph_batch_size(classifier: BaseClassifier | None, shape: tuple[int, ...]) -> int:
    """Choose the batch size of an int8 graph. It divides the stopping times of a stream."""
    value_count = math.prod(shape)
    if value_count <= 2**14:
        return 50 if value_count <= 2**10 else 25
    # A photo fills a core's cache, unless the model declares that batches pay off.
    return 5 if classifier is not None and classifier.cpu_batch_size else 1


def _build_int8_engine(
    model: nn.Module,
    classifier: BaseClassifier | None,
    shape: tuple[int, ...],
    batch_size: int | None,
    is_required: bool,
) -> Engine | None:
    """Return None if int8 does not suit the model, unless it `is_required`."""
    from stn_core.sampling.int8 import build

    cpu, card = torch.device("cpu"), classifier.card if classifier is not None else None
    max_sigma = (card.sigma_range[1] if card else 0) or _DEFAULT_CALIBRATION_SIGMA
    float_model, probe, scores = _validate_model(copy_for_inference(model), shape, cpu)
    graph_batch_size = _choose_graph_batch_size(classifier, shape)
    try:
        quantized = build.build_int8_module(
            float_model, hash_module(model), probe, scores, max_sigma, graph_batch_size
        )
    except build.ExportError:
        if is_required:
            raise
        return None
    if not quantized.relative_error <= _MAX_INT8_RELATIVE_ERROR:
        if not is_required:
            return None
        warnings.warn(
            f'precision="int8" changes the scores of this model by {quantized.relative_error:.0%}. '
            "Certificates hold for the int8 model, whose accuracy may be much lower.",
            stacklevel=2,
        )
    num_classes = scores.shape[1]
    predict = _make_predictor(quantized.forward, num_classes)
    batch_size = batch_size or graph_batch_size
    return Engine(predict, num_classes, "int8", batch_size, quantized.identifier)
