"""Load a model that has no card, put its normalization inside it, and create its card.

Loading imports code and may download weights, so a visitor's input must never reach this module.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.base import BaseClassifier
from stn_core.models.card import EXTERNAL_RECIPE, Card
from stn_core.models.inference import compute_validated_scores
from stn_core.models.module_hash import hash_weights
from stn_core.models.outputs import create_score_converter
from stn_core.models.sources import libraries
from stn_core.models.sources.checkpoints import Checkpoint, read_checkpoint
from stn_core.models.sources.cifar_resnet import CIFAR_RESNET_DEPTHS, load_cifar_resnet
from stn_core.models.sources.common import LoadedNetwork
from stn_core.models.sources.exported_model import load_exported_model
from stn_core.models.sources.onnx_model import load_onnx_model
from stn_core.models.sources.transformers_model import load_transformers_model
from stn_core.models.spec import ExternalModelSpec

_PREFIX_LOADERS = {"timm": libraries.load_timm_model, "transformers": load_transformers_model}
_FILE_LOADERS = {".onnx": load_onnx_model, ".pt2": load_exported_model}


class ExternalModel(BaseClassifier):
    """Normalizes its input, runs `network`, and converts the output to a score per class."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.score_converter: nn.Module = nn.Identity()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Any:
        return self.score_converter(self.network((images - self.mean) / self.std))


def is_factory_name(name: str) -> bool:
    """Check whether loading the model `name` imports and calls "package.module:factory"."""
    is_dotted_path = re.fullmatch(r"[^:/\\]+:\w+", name) is not None
    return is_dotted_path and name.partition(":")[0] not in _PREFIX_LOADERS


def load_external_model(name: str, spec: ExternalModelSpec) -> ExternalModel:
    """Load a model from another library or file format.

    Args:
        name: Any name that `load_model` takes, other than that of a model with a card.
        spec: Values that replace, or add to, those that the model's source states.

    Returns:
        The model, in float32 and in evaluation mode, with its card.
    """
    if invalid := spec.keys() - {"weights", "shape", "mean", "std", "classes"}:
        raise InputError(f"{name} has no card, so it takes no {', '.join(sorted(invalid))}.")
    checkpoint = read_checkpoint(Path(spec["weights"])) if spec.get("weights") else None
    loaded = _load_network(name, checkpoint)
    if checkpoint and checkpoint.has_separate_normalization(loaded.network):
        loaded = _apply_saved_normalization(loaded, checkpoint, spec)
    shape, mean, std = _resolve_input(name, loaded, spec)
    model = ExternalModel(loaded.network, mean, std).float().eval()
    model.has_gradients = loaded.has_gradients
    probe = torch.full((2, *shape), 0.5)
    model.score_converter = (create_score_converter(model, probe) or nn.Identity()).eval()
    with torch.no_grad():
        num_classes = compute_validated_scores(model, probe).shape[1]
    card = Card(
        name=name,
        data="",
        classes=_resolve_classes(name, num_classes, loaded.classes, spec.get("classes")),
        input_shape=shape,
        style="photo",
        layers=(),
        recipe=EXTERNAL_RECIPE,
        noise="gaussian",
        sigma_range=(0, 0),
        commands=(),
        sha256=hash_weights(model),
        activation_limits=(),
        accuracy=None,
        resize=loaded.resize,
    )
    model.attach_card(card)
    return model


def _load_network(name: str, checkpoint: Checkpoint | None) -> LoadedNetwork:
    """Choose the loader for `name`."""
    (prefix, separator, remainder), path = name.partition(":"), Path(name)
    if separator and prefix in _PREFIX_LOADERS:
        return _PREFIX_LOADERS[prefix](remainder, checkpoint)
    if is_factory_name(name):
        return libraries.load_factory_model(name, checkpoint)
    if load_file := _FILE_LOADERS.get(path.suffix.lower()):
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if checkpoint:
            raise InputError(f"{path} contains its weights, so it takes no --weights.")
        return load_file(path)
    if path.is_file():
        raise InputError(
            f"Expected a .onnx or .pt2 file as the model, got {path}. Pass a weights file as "
            "--weights, with its architecture as --model."
        )
    if name in CIFAR_RESNET_DEPTHS:
        return load_cifar_resnet(name, checkpoint)
    is_hub_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.exists()
    if is_hub_name or (path / "config.json").is_file():
        return load_transformers_model(name, checkpoint)
    return libraries.load_torchvision_model(name, checkpoint)


def _apply_saved_normalization(
    loaded: LoadedNetwork, checkpoint: Checkpoint, spec: ExternalModelSpec
) -> LoadedNetwork:
    assert checkpoint.normalization is not None
    mean, std = checkpoint.normalization
    for key, saved, given in (("mean", mean, spec.get("mean")), ("std", std, spec.get("std"))):
        if given and (len(given) not in (1, 3) or not np.allclose(given, saved, atol=1e-3)):
            raise InputError(
                f"{checkpoint.path} has a normalization layer with {key} "
                f"{np.round(saved, 4).tolist()}, got --{key} {list(given)}. Omit --{key}."
            )
    return replace(loaded, mean=mean, std=std)


def _resolve_input(
    name: str, loaded: LoadedNetwork, spec: ExternalModelSpec
) -> tuple[tuple[int, int, int], Sequence[float], Sequence[float]]:
    """Return the validated shape, mean and std."""
    values: dict[str, Any] = {
        key: spec.get(key, getattr(loaded, key)) for key in ("shape", "mean", "std")
    }
    if missing := [f"--{key}" for key, value in values.items() if value is None]:
        raise InputError(
            f"{name} does not state its input, so give {', '.join(missing)}. For a model that "
            "takes pixels in [0, 1] unchanged, use --mean 0 --std 1. A shape is like 3,32,32."
        )
    shape, mean, std = (np.atleast_1d(value).tolist() for value in values.values())
    if len(shape) != 3 or shape[0] not in (1, 3) or min(shape) < 1:
        raise InputError(f"shape must be 1 or 3 channels, height and width, got {shape}.")
    if {len(mean), len(std)} - {1, shape[0]} or not (min(std) > 0 and max(mean) <= 1):
        raise InputError(
            "Expected a mean and a positive std for pixels in [0, 1], each one number or one per "
            f"channel, got mean {mean} and std {std}."
        )
    return (shape[0], shape[1], shape[2]), mean, std


def _resolve_classes(
    name: str, num_classes: int, stated: Sequence[str] | None, given: Sequence[str] | None
) -> tuple[str, ...]:
    if given is not None and len(given) != num_classes:
        raise InputError(f"{name} scores {num_classes} classes, but {len(given)} are named.")
    # The source's names do not apply to a head with another number of classes.
    classes = given or (stated if stated and len(stated) == num_classes else range(num_classes))
    return tuple(map(str, classes))
