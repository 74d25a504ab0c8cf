"""What all loaders share."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.card import ResizeConfig


@dataclass(frozen=True)
class LoadedNetwork:
    """A network with its weights, and what its source states about it. None is not stated."""

    network: nn.Module
    shape: Sequence[int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    classes: Sequence[str] | None = None
    resize: ResizeConfig | None = None
    has_gradients: bool = True


def import_extra(module_name: str, extra: str) -> Any:
    """Import an optional dependency, or raise an InputError that names the `extra` to install."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"This model needs {module_name}, which could not be imported ({error}). "
            f'In the checkout, run: pip install ".[{extra}]"'
        ) from None


def run_in_fixed_batches(function: Any, images: Tensor, batch_size: int | None) -> Tensor:
    """Apply a function that was exported for one batch size to a batch of any size.

    Args:
        function: A function from a batch to a tensor with a row per image.
        images: The batch.
        batch_size: The size that `function` takes, or None if it takes any.

    Returns:
        A row for each of `images`.
    """
    if batch_size is None or len(images) == batch_size:
        return function(images)  # type: ignore[no-any-return]
    padding = images.new_zeros(-len(images) % batch_size, *images.shape[1:])
    batches = torch.cat([images, padding]).split(batch_size)
    return torch.cat([torch.atleast_1d(function(batch)) for batch in batches])[: len(images)]
