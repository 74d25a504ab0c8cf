"""CUDA graph capture. A small network is otherwise bound by kernel launch overhead."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

# cuDNN plans and Triton kernels are created lazily, which capture forbids.
_EAGER_CALL_COUNT = 2


class GraphedFunction:
    """Calls `function` eagerly at first, then replays it as one CUDA graph per input shape.

    Args:
        function: Takes CUDA tensors and returns one, without host synchronization.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._call_counts: Counter[object] = Counter()
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        key = tuple(tensor.shape for tensor in inputs)
        with torch.cuda.device(inputs[0].device):
            self._call_counts[key] += 1
            if self._call_counts[key] <= _EAGER_CALL_COUNT:
                return self._run_on_capture_stream(inputs)
            if key not in self._graphs:
                self._graphs[key] = self._capture_graph([tensor.clone() for tensor in inputs])
            graph, static_inputs, static_output = self._graphs[key]
            for static_input, tensor in zip(static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            graph.replay()
            return static_output.clone()

    def _run_on_capture_stream(self, inputs: tuple[Tensor, ...]) -> Tensor:
        self._stream = self._stream or torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self._function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _capture_graph(
        self, static_inputs: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            static_output = self._function(*static_inputs)
        return graph, static_inputs, static_output
