"""Read weights from the checkpoints that training code writes, without running a pickle."""

import argparse
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from stn_core.errors import InputError

StateDict = dict[str, Tensor]

_CONTAINER_KEYS = ("state_dict", "model_state_dict", "model", "net", "model_state")
# The name components that DataParallel and torch.compile add.
_WRAPPER_PATTERN = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# A training module's state that does not affect the prediction.
_TRAINING_STATE_PATTERN = re.compile(r"^[^.]*(criterion|loss|metric|ema(?![a-z]))")
_NORMALIZATION_NAMES = (("mean", "std"), ("means", "sds"), ("mu", "sigma"), ("new_mean", "new_std"))


@dataclass(frozen=True)
class Checkpoint:
    """The tensors of a weights file, under the names that the file gives them."""

    path: Path
    state: StateDict

    @property
    def normalization(self) -> tuple[list[float], list[float]] | None:
        """The mean and std of an input normalization layer that was saved with the network."""
        if keys := self._find_normalization_keys():
            return self.state[keys[0]].flatten().tolist(), self.state[keys[1]].flatten().tolist()
        return None

    def create_network(self, build: Callable[..., nn.Module]) -> nn.Module:
        """Build an architecture with as many classes as these weights have, and load them.

        Args:
            build: A function that returns the architecture, and accepts `num_classes=`.

        Returns:
            The network.
        """
        network = build()
        expected = network.state_dict()
        state = self._rename_keys(expected)
        # The head is the last layer whose number of outputs differs.
        sizes = [
            len(state[key])
            for key, value in expected.items()
            if key in state and value.dim() > 1 and state[key].shape[:1] != value.shape[:1]
            if state[key].shape[1:] == value.shape[1:]
        ]
        return self.load_into(build(num_classes=sizes[-1]) if sizes else network)

    def load_into(self, network: nn.Module) -> nn.Module:
        """Load the weights into `network` and return it. A missing or extra key is an error."""
        try:
            network.load_state_dict(self._rename_keys(network.state_dict()))
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit the model. {str(error)[:500]}") from None
        return network

    def _rename_keys(self, expected: Collection[str]) -> StateDict:
        """Remove the prefix of a wrapper, such as "1." (Cohen et al.) or "model." (Lightning)."""
        if self.state.keys() <= set(expected) or not expected:
            return self.state
        targets = {_WRAPPER_PATTERN.sub("", key): key for key in expected}
        sources = {_WRAPPER_PATTERN.sub("", key): key for key in self.state}
        first_key = next(iter(targets))
        prefixes = [
            key.removesuffix(first_key) for key in sources if f".{key}".endswith(f".{first_key}")
        ]
        prefix = max(
            prefixes or [""],
            key=lambda p: (
                sum(p + key in sources for key in targets),
                not _TRAINING_STATE_PATTERN.match(p),
            ),
        )
        state, normalization_keys = {}, self._find_normalization_keys()
        for key, original_key in sources.items():
            if key.startswith(prefix) and key.removeprefix(prefix) in targets:
                state[targets[key.removeprefix(prefix)]] = self.state[original_key]
            elif original_key not in normalization_keys and not _TRAINING_STATE_PATTERN.match(key):
                state[f"{key} (in the file)" if key in expected else key] = self.state[original_key]
        return state

    def _find_normalization_keys(self) -> tuple[str, ...]:
        for key, value in self.state.items():
            for mean_name, std_name in _NORMALIZATION_NAMES:
                std_key = key.removesuffix(mean_name) + std_name
                is_pair = key.rpartition(".")[2] == mean_name and std_key in self.state
                if is_pair and value.numel() in (1, 3):
                    return key, std_key
        return ()

    def has_separate_normalization(self, network: nn.Module) -> bool:
        """Check that the file has a normalization layer, and that `network` does not hold it."""
        keys = self._find_normalization_keys()
        loaded = self._rename_keys(network.state_dict()).values()
        return bool(keys) and not any(value is self.state[keys[0]] for value in loaded)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a safetensors file, or a file from `torch.save` with torch's weights-only loader.

    Args:
        path: A state dict, or a training checkpoint that contains one.

    Returns:
        The state dict. No code that the file names is imported or called.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}. Expected the model's weights.")
    try:
        content = safetensors.torch.load_file(path) if _is_safetensors(path) else _load_pickle(path)
    except OSError:
        raise
    except Exception:  # the unpickler raises almost any type for a file of another format
        content = None
    while isinstance(content, Mapping) and (
        keys := [key for key in _CONTAINER_KEYS if isinstance(content.get(key), Mapping)]
    ):
        content = content[keys[0]]
    if not isinstance(content, Mapping) or not any(isinstance(v, Tensor) for v in content.values()):
        raise InputError(
            f"{path} is neither safetensors nor a checkpoint with a state dict. A pickled model is "
            "never loaded: save model.state_dict() instead."
        )
    return Checkpoint(path, {str(key): value for key, value in content.items()})


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'


class _IgnoredObject:
    """Replaces each object of a checkpoint's metadata, such as its hyperparameters."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _PlainDict:
    """Replaces a dict subclass, since the weights-only loader fills only built-in dicts."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _load_pickle(path: Path) -> Any:
    allowed: list[Any] = [argparse.Namespace]
    if zipfile.is_zipfile(path):  # the format of torch.save since 1.6
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        allowed = [
            (_PlainDict if name.lower().endswith("dict") else _IgnoredObject, name)
            for name in names
        ]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, map_location="cpu", weights_only=True)
