"""Muon for the inner convolutions and AdamW for the other weights, on one schedule."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stn_core.sampling.devices import has_fast_bfloat16

_WARMUP_FRACTION = 0.02
_ADAMW_LEARNING_RATE_FACTOR = 0.2


def _flatten_kernel(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)


class _DisableBfloat16(TorchFunctionMode):
    """torch's Muon always multiplies in bfloat16, which is 25 times slower where it is emulated."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (Tensor.clone if func is Tensor.bfloat16 else func)(*args, **kwargs or {})


class MuonAdamW:
    """The optimizer of a channels-last network, whose kernels are matrices without a copy."""

    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        self._network, self._peak_learning_rate = network, learning_rate
        device = next(network.parameters()).device
        # Muon's updates have a fixed norm, which suits only convolutions followed by BatchNorm.
        convolutions = (m for m in network.modules() if isinstance(m, nn.Conv2d) and m.bias is None)
        self._kernels = [layer.weight for layer in convolutions][1:]
        self._matrices = [_flatten_kernel(kernel.detach()) for kernel in self._kernels]
        others = [p for p in network.parameters() if all(p is not k for k in self._kernels)]
        self._learning_rate_factors: dict[torch.optim.Optimizer, float] = {}
        if self._kernels:
            muon = torch.optim.Muon(self._matrices, momentum=0.9, weight_decay=0.1)
            self._learning_rate_factors[muon] = 1
        adamw = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01)
        self._learning_rate_factors[adamw] = _ADAMW_LEARNING_RATE_FACTOR
        self._use_bfloat16 = has_fast_bfloat16(device)

    def set_progress(self, progress: float) -> None:
        """Set the learning rates for `progress` in (0, 1): a short warmup, then linear decay."""
        learning_rate = self._peak_learning_rate * min(progress / _WARMUP_FRACTION, 1 - progress)
        for optimizer, factor in self._learning_rate_factors.items():
            optimizer.param_groups[0]["lr"] = learning_rate * factor

    def step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, update the weights and clear the gradients."""
        torch.autograd.backward(loss)
        for kernel, matrix in zip(self._kernels, self._matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = _flatten_kernel(kernel.grad)
        with nullcontext() if self._use_bfloat16 else _DisableBfloat16():
            for optimizer in self._learning_rate_factors:
                optimizer.step()
        self._network.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        """Return the state of each inner optimizer."""
        return [optimizer.state_dict() for optimizer in self._learning_rate_factors]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Restore the result of `state_dict`."""
        for optimizer, saved in zip(self._learning_rate_factors, states, strict=True):
            optimizer.load_state_dict(saved)
