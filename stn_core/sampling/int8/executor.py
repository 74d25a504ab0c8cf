"""Runs an OpenVINO graph on the calling thread, with one compiled copy for each thread."""

import hashlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import openvino as ov
import torch
from torch import Tensor

_COMPILE_SETTINGS = {
    "NUM_STREAMS": 1,
    "INFERENCE_NUM_THREADS": 1,
    "INFERENCE_PRECISION_HINT": "f32",
    "ENABLE_CPU_PINNING": False,
}


@dataclass(frozen=True)
class Int8Model:
    """A quantized model.

    Attributes:
        forward: Maps a batch of any size to scores.
        identifier: The result of `hash_graph`.
        relative_error: The error of its scores relative to the float32 scores, if measured.
    """

    forward: Callable[[Tensor], Tensor]
    identifier: str
    relative_error: float = 0


class GraphExecutor:
    """Maps a batch of any size to scores. It is thread-safe.

    Args:
        compile_model: Returns a new `CompiledModel` with one static, channels-last input.
    """

    def __init__(self, compile_model: Callable[[], Any]) -> None:
        self._compile_model = compile_model
        # By process and thread id. A fork would destroy the contents of a `threading.local`.
        self._requests: dict[tuple[int, int], tuple[Any, int]] = {}
        _LIVE_EXECUTORS.add(self)

    def __call__(self, images: Tensor) -> Tensor:
        key = os.getpid(), threading.get_ident()
        if key not in self._requests:
            request = self._compile_model().create_infer_request()
            self._requests[key] = request, request.get_input_tensor().shape[0]
        request, batch_size = self._requests[key]
        inputs = to_channels_last(images).contiguous()
        if len(inputs) == batch_size:
            return _run_batch(request, inputs)
        padding = inputs.new_zeros(-len(inputs) % batch_size, *inputs.shape[1:])
        batches = torch.cat([inputs, padding]).split(batch_size)
        return torch.cat([_run_batch(request, batch) for batch in batches])[: len(images)]


def _run_batch(request: Any, inputs: Tensor) -> Tensor:
    request.set_input_tensor(ov.Tensor(inputs.numpy(), shared_memory=True))
    return torch.from_numpy(request.infer(share_outputs=True)[0].copy())


# Destroying a compiled model waits for its threads, which a forked child, such as a DataLoader
# worker, does not have. So a child keeps every inherited executor alive.
_LIVE_EXECUTORS: WeakSet[GraphExecutor] = WeakSet()
_INHERITED_EXECUTORS: list[GraphExecutor] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _INHERITED_EXECUTORS.extend(_LIVE_EXECUTORS),
        after_in_parent=_INHERITED_EXECUTORS.clear,
    )


def to_channels_last(batch: Tensor) -> Tensor:
    """Permute a batch of images from NCHW to NHWC. Other inputs are returned as they are."""
    return batch.permute(0, 2, 3, 1) if batch.dim() == 4 else batch


def compile_graph(graph: Any) -> Any:
    """Compile an `openvino.Model` for one thread."""
    return ov.Core().compile_model(graph.clone(), "CPU", _COMPILE_SETTINGS)


def import_compiled_graph(blob: Tensor) -> Any:
    """Load the uint8 export of a `compile_graph` result, which is twice as fast as compiling."""
    exported = ov.Tensor(blob.numpy(), shared_memory=True)
    return ov.Core().import_model(exported, "CPU", _COMPILE_SETTINGS)


def hash_graph(graph: Any) -> str:
    """Return 16 hexadecimal digits that identify the operations, weights and scales of `graph`."""
    digest = hashlib.sha256()
    for node in graph.get_ordered_ops():
        digest.update(node.get_type_name().encode())
        if node.get_type_name() == "Constant":
            digest.update(node.data.tobytes())
    return digest.hexdigest()[:16]
