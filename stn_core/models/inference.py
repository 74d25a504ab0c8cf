"""Copies a module for inference, validates it, and optimizes it without changing its scores."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from stn_core.errors import InputError

Forward = Callable[[Tensor], Tensor]
NAN_MESSAGE = "The model returned NaN or infinity, so it has no vote. Check its weights and inputs."


def copy_for_inference(model: nn.Module) -> nn.Module:
    """Copy the structure of `model`, in evaluation mode and without weight gradients.

    Returns:
        A module that can be converted and edited without affecting `model`. It shares the weights'
        storage and the public attributes, which may be large or impossible to copy.
    """
    memo: dict[int, Any] = {id(p): nn.Parameter(p.detach(), False) for p in model.parameters()}
    for module in model.modules():
        public = (value for name, value in vars(module).items() if not name.startswith("_"))
        memo |= {id(value): value for value in public if not callable(value)}
    return copy.deepcopy(model, memo).eval()


def compute_validated_scores(model: nn.Module, probe: Tensor) -> Tensor:
    """Check that `model` is a deterministic classifier of each input on its own.

    Args:
        model: A module in evaluation mode.
        probe: A batch of at least two inputs.

    Returns:
        The scores for `probe`, of shape (batch, classes).

    Raises:
        InputError: The model fails, or its scores cannot be the basis of a certificate.
    """
    try:
        scores = model(probe.clone(memory_format=torch.contiguous_format))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        shape = " × ".join(map(str, probe.shape[1:]))
        raise InputError(f"The model failed on inputs of shape {shape}: {error}") from error
    if not isinstance(scores, Tensor) or scores.dim() != 2 or len(scores) != len(probe):
        actual = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise InputError(f"The model must return a tensor of shape (batch, classes), got {actual}.")
    if scores.shape[1] < 2:
        raise InputError(
            f"The model must return scores for at least two classes, got {scores.shape[1]}."
        )
    if not scores.amax(1).isfinite().all():
        raise InputError(NAN_MESSAGE)
    other_batch = torch.cat([probe[:1], 1 - probe[1:].square()]).contiguous()
    if not are_scores_close(model(other_batch)[:1], scores[:1]):
        raise InputError(
            "The model's scores for an image are random or depend on the rest of its batch, so "
            "no certificate would hold. Look for BatchNorm without running statistics, dropout "
            "that is always on, or dynamic quantization."
        )
    return scores


def optimize_for_inference(model: nn.Module, probe: Tensor, scores: Tensor) -> nn.Module:
    """Fold BatchNorm into convolutions, and use the channels-last memory format.

    Args:
        model: A module in evaluation mode.
        probe: A batch of inputs.
        scores: The scores of `model` for `probe`.

    Returns:
        The optimized copy if it reproduces `scores`, and otherwise `model` on contiguous inputs.
    """
    unoptimized = nn.Sequential(_Contiguous(), model)
    if probe.dim() != 4 or not any(type(m) is nn.Conv2d for m in model.modules()):
        return unoptimized
    optimized = copy_for_inference(model)
    if any(type(m) is nn.BatchNorm2d for m in model.modules()):
        _fold_batch_norms(optimized, probe[:1])
    optimized.to(memory_format=torch.channels_last)
    try:
        is_equivalent = are_scores_close(optimized(probe[:1].clone()), scores[:1])
    except RuntimeError:  # `view` rejects channels-last tensors
        return unoptimized
    return optimized if is_equivalent else unoptimized


def are_scores_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two tensors of scores differ by no more than float32 rounding explains."""
    actual, expected = (scores.float().nan_to_num(neginf=0) for scores in (actual, expected))
    # CUDA convolutions default to TF32, which has a 10-bit mantissa.
    tolerance = 1e-2 if expected.is_cuda else 1e-4
    return actual.shape == expected.shape and bool(
        (actual - expected).abs().max() <= tolerance * expected.abs().max()
    )


class _Contiguous(nn.Module):
    def forward(self, batch: Tensor) -> Tensor:
        return batch.contiguous()


def _fold_batch_norms(model: nn.Module, probe: Tensor) -> None:
    """Fuse each BatchNorm with the convolution whose output it takes in a pass over `probe`."""
    calls: list[nn.Module] = []
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []
    last_output = probe

    def record_call(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal last_output
        if calls and inputs and inputs[0] is last_output:
            source = calls[-1]
            if isinstance(source, nn.Conv2d) and isinstance(layer, nn.BatchNorm2d):
                pairs.append((source, layer))
        calls.append(layer)
        last_output = output

    names = {m: name for name, m in model.named_modules() if type(m) in (nn.Conv2d, nn.BatchNorm2d)}
    hooks = [layer.register_forward_hook(record_call) for layer in names]
    model(probe.clone(memory_format=torch.contiguous_format))
    for hook in hooks:
        hook.remove()
    call_counts = Counter(calls)
    for convolution, norm in pairs:
        if call_counts[convolution] == call_counts[norm] == 1 and norm.running_mean is not None:
            model.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
            model.set_submodule(names[norm], nn.Identity())
