"""Turn any classifier into a feature extractor, by capturing the input of a late layer."""

from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from stn_core.models.base import BaseClassifier

# A shallower transformer cannot spare its last block.
_MIN_TRANSFORMER_DEPTH = 4
# The inputs that the hook has seen during the calling thread's forward pass.
_captured_inputs: ContextVar[list[Tensor]] = ContextVar("captured_inputs")


def _capture_input(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
    _captured_inputs.get([]).append(inputs[0])


class FeatureExtractor(nn.Module):
    """Maps images to a classifier's features, of shape (batch, features).

    The features are the input of the last linear layer. For a transformer they are the first and
    the mean token at the last attention layer, because the last block is specialized to the
    original classes. A classifier with neither layer supplies its output.

    A hook captures that layer's input, so whatever follows it, such as a softmax, has no effect.
    It keeps no state on the module, so threads can share one.

    Args:
        classifier: A model with a card, in evaluation mode. It is modified.
    """

    def __init__(self, classifier: BaseClassifier) -> None:
        super().__init__()
        self.classifier = classifier
        calls = _trace_calls(classifier)
        layer = _find_last_attention(calls) or _find_head(calls, len(classifier.card.classes))
        if layer:
            layer.register_forward_pre_hook(_capture_input)
        else:
            _truncate_exported_graph(classifier)

    def forward(self, images: Tensor) -> Tensor:
        captured: list[Tensor] = []
        token = _captured_inputs.set(captured)
        try:
            output: Tensor = self.classifier(images.contiguous())
        finally:
            _captured_inputs.reset(token)
        features = captured[0] if captured else output
        if features.dim() == 3:
            return torch.cat([features[:, 0], features.mean(1)], 1)
        return features.mean((2, 3)) if features.dim() == 4 else features


class _Call(NamedTuple):
    module: nn.Module
    input_shape: tuple[int, ...]


def _trace_calls(classifier: BaseClassifier) -> list[_Call]:
    """List the submodule calls on one image, in the order in which they start."""
    calls: list[_Call] = []

    def record_call(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        calls.append(_Call(module, getattr(inputs[0], "shape", ()) if inputs else ()))

    modules = (m for m in classifier.modules() if not isinstance(m, torch.jit.ScriptModule))
    hooks = [module.register_forward_pre_hook(record_call) for module in modules]
    with torch.no_grad():
        classifier(torch.zeros(1, *classifier.card.input_shape))
    for hook in hooks:
        hook.remove()
    return calls


def _find_last_attention(calls: list[_Call]) -> nn.Module | None:
    """Find a transformer's last attention layer, if it runs once, on (batch, tokens, width)."""
    attentions = [call for call in calls if type(call.module).__name__.endswith("Attention")]
    if len(attentions) < _MIN_TRANSFORMER_DEPTH:
        return None
    module, shape = attentions[-1]
    is_usable = len(shape) == 3 and shape[0] == 1 and attentions.count(attentions[-1]) == 1
    return module if is_usable else None


def _find_head(calls: list[_Call], num_classes: int) -> nn.Module | None:
    """Find the last layer with weights to run, if it is linear and has an output per class."""
    layers = [
        call
        for call in calls
        if list(call.module.parameters(recurse=False)) and not list(call.module.children())
    ]
    if not layers or not isinstance(module := layers[-1].module, nn.Linear | nn.Conv2d):
        return None
    is_head = len(module.weight) in (1, num_classes) and len(layers[-1].input_shape) in (2, 4)
    return module if is_head else None


def _truncate_exported_graph(classifier: BaseClassifier) -> None:
    """Make a torch.export graph, which has no layer modules, return its last linear's input."""
    for module in classifier.modules():
        if isinstance(module, fx.GraphModule):
            graph = module.graph
            nodes = graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default)
            if nodes and nodes[-1].meta["val"].ndim == 2:
                graph.output_node().args = (nodes[-1].args[:1],)
                graph.eliminate_dead_code()
                module.recompile()
