"""Digests of a module: of all that can affect its output, and of its weights alone."""

import hashlib
import types
from collections.abc import Iterable, Mapping

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

# How many references are followed from a module into objects that are not modules.
_MAX_DEPTH = 4
_SCALAR_TYPES = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype)
_IGNORED_ATTRIBUTES = {"training", "_parameters", "_buffers", "_modules", "_hash_at_attachment"}


def hash_module(model: nn.Module) -> str:
    """Hash the weights, buffers, submodules, attributes, hooks and `forward` code of `model`.

    The digest ignores the training flag and the device, and is the same in every process. It
    does not cover global variables or the functions that `forward` calls.

    Args:
        model: Any module.

    Returns:
        A hexadecimal 128-bit digest.
    """
    digest = xxhash.xxh3_128()
    _update_digest(digest, [model], _MAX_DEPTH, set())
    return digest.hexdigest()


def hash_weights(model: nn.Module) -> str:
    """Compute the SHA-256 that identifies a model without a weights file in records.

    Args:
        model: Any module.

    Returns:
        The hex digest of the names and bytes of the tensors in its state dict.
    """
    digest = hashlib.sha256()
    for name, value in model.state_dict().items():
        digest.update(name.encode())
        digest.update(_view_bytes(value) if isinstance(value, Tensor) else repr(value).encode())
    return digest.hexdigest()


def _view_bytes(tensor: Tensor) -> memoryview:
    """A write through `.data` updates no version counter, so the bytes themselves are hashed."""
    dense = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return dense.cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _update_digest(
    digest: xxhash.xxh3_128, values: Iterable[object], depth: int, visited: set[int]
) -> None:
    """Hash `values`. `visited` holds the ids of the modules that are already hashed."""
    for value in values:
        is_scalar = isinstance(value, _SCALAR_TYPES)
        digest.update(_encode_token(repr(value) if is_scalar else type(value).__qualname__))
        if is_scalar:
            continue
        if isinstance(value, nn.Module):
            if id(value) not in visited:
                visited.add(id(value))
                _update_digest(digest, _list_module_members(value), _MAX_DEPTH - 1, visited)
        elif isinstance(value, Tensor | np.ndarray):
            digest.update(_encode_token(f"{value.dtype} {tuple(value.shape)}"))
            digest.update(_view_bytes(value) if isinstance(value, Tensor) else value.tobytes())
        elif depth == 0 or isinstance(value, type | types.ModuleType):
            digest.update(_encode_token(getattr(value, "__name__", "")))
        else:
            _update_digest(digest, _list_members(value), depth - 1, visited)


def _encode_token(token: str) -> bytes:
    return token.encode(errors="replace") + b"\0"


def _list_members(value: object) -> Iterable[object]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, types.FunctionType):
        cells = value.__closure__ or ()
        return [value.__code__, value.__defaults__, *(cell.cell_contents for cell in cells)]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    return [getattr(value, "__name__", None), getattr(value, "__dict__", None)]


def _list_module_members(module: nn.Module) -> list[object]:
    """List `forward`, the children, the weights, and the other non-empty attributes."""
    members: list[object] = [vars(type(module)).get("forward"), *module.named_children()]
    members += [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    for name, value in vars(module).items():
        if name not in _IGNORED_ATTRIBUTES and (not isinstance(value, (dict, set)) or value):
            members += name, value
    return members
