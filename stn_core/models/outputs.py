"""Convert what other libraries' classifiers return to scores of shape (batch, classes)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_PROBE_SCALES = (1.0, 10.0, 1000.0)
_COLORS_PER_SCALE = 4


class ScoreConverter(nn.Module):
    """Extracts logits from an output object, and expands one binary output to two classes.

    Args:
        is_probability: Whether a binary output is the probability of class 1, and not its logit.
    """

    def __init__(self, is_probability: bool = False) -> None:
        super().__init__()
        self.is_probability = is_probability

    def forward(self, output: Any) -> Any:
        scores = extract_logits(output)
        if not _is_binary(scores):
            return scores
        score = scores.reshape(-1, 1)
        return torch.cat([1 - score, score] if self.is_probability else [-score / 2, score / 2], 1)


def extract_logits(output: Any) -> Any:
    """Return `output["logits"]` or `output.logits` if there is one, otherwise `output`."""
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output)


def adapt_outputs(model: nn.Module, probe: Tensor) -> nn.Module:
    """Make a transformers classifier or a one-output binary model return a score per class.

    Args:
        model: A module in evaluation mode.
        probe: A valid input batch on the model's device.

    Returns:
        `model` if it needs no conversion, otherwise `model` followed by a `ScoreConverter`.
    """
    converter = create_score_converter(model, probe)
    return model if converter is None else nn.Sequential(model, converter).eval()


@torch.no_grad()
def create_score_converter(model: nn.Module, probe: Tensor) -> ScoreConverter | None:
    """Find out how a model's output must be converted.

    Args:
        model: A module in evaluation mode.
        probe: A valid input batch on the model's device.

    Returns:
        None if the model returns scores as they are, or if it fails on `probe`, which
        `compute_validated_scores` reports.
    """
    try:
        output = model(probe.clone(memory_format=torch.contiguous_format))
    except (RuntimeError, AssertionError, ValueError):
        return None
    if _is_binary(extract_logits(output)):
        return ScoreConverter(_returns_probability(model, probe))
    return None if extract_logits(output) is output else ScoreConverter()


def _is_binary(scores: Any) -> bool:
    return isinstance(scores, Tensor) and (scores.dim() == 1 or scores.shape[1:] == (1,))


def _returns_probability(model: nn.Module, probe: Tensor) -> bool:
    """A probability stays in [0, 1] on extreme inputs, and is not a linear layer's output."""
    layer_outputs: list[Tensor] = []

    def record_output(_layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        layer_outputs[:] = [output.flatten().clone()]

    layers = [layer for layer in model.modules() if type(layer) in (nn.Linear, nn.Conv2d)]
    handles = [layer.register_forward_hook(record_output) for layer in layers]
    generator, shape = torch.Generator().manual_seed(0), (_COLORS_PER_SCALE, *probe.shape[1:])
    try:
        for scale in _PROBE_SCALES:
            # The last two dimensions are spatial, so an image gets one color plus noise.
            color = torch.randn(*shape[:-2], 1, 1, generator=generator)
            offset = scale * (color + 0.25 * torch.randn(shape, generator=generator))
            values = extract_logits(model(torch.cat([0.5 + offset, 0.5 - offset]).to(probe)))
            is_linear = any(torch.equal(output, values.flatten()) for output in layer_outputs)
            if is_linear or ((values < 0) | (values > 1)).any():
                return False
    finally:
        for handle in handles:
            handle.remove()
    return True
