"""Load a model from timm, from torchvision, or from a user's factory function."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from torch import nn

from stn_core.errors import InputError
from stn_core.models.card import ResizeConfig, shipped_models
from stn_core.models.imagenet import get_class_names
from stn_core.models.sources.checkpoints import Checkpoint
from stn_core.models.sources.common import LoadedNetwork
from stn_core.runtime import add_working_directory_to_path


def load_timm_model(name: str, checkpoint: Checkpoint | None) -> LoadedNetwork:
    """Load the timm model `name` with `checkpoint`, or with its pretrained weights."""
    import timm
    from timm.data.imagenet_info import infer_imagenet_subset

    def build_network(**options: Any) -> nn.Module:
        try:
            return timm.create_model(name, pretrained=checkpoint is None, **options)
        except Exception as error:  # the hub's clients have no common exception class
            raise InputError(f"timm could not create or download {name}: {error}") from None

    network: Any = checkpoint.create_network(build_network) if checkpoint else build_network()
    config = network.pretrained_cfg
    if not network.num_classes:
        raise InputError(f"timm:{name} has no classifier head. Expected a model that has classes.")
    classes = config.get("label_names")
    if not classes and (subset := infer_imagenet_subset(network)):
        classes = get_class_names(subset)
    resize = ResizeConfig(
        crop_fraction=config.get("crop_pct") or timm.data.DEFAULT_CROP_PCT,
        interpolation=config.get("interpolation") or "bicubic",
        keep_aspect_ratio=config.get("crop_mode") != "squash",
    )
    return LoadedNetwork(
        network, config["input_size"], config["mean"], config["std"], classes, resize
    )


def load_torchvision_model(name: str, checkpoint: Checkpoint | None) -> LoadedNetwork:
    """Load the torchvision classifier `name` with `checkpoint`, or with its default weights."""
    from torchvision import models

    if name not in models.list_models(models):
        raise InputError(
            f"There is no model {name!r}. Expected one of {', '.join(shipped_models())}; a "
            "directory written by `stn train`; timm:NAME; transformers:NAME; a torchvision name; "
            "cifar_resnet20 or cifar_resnet110; a .onnx or .pt2 file; or package.module:factory."
        )
    weights = models.get_model_weights(name).DEFAULT
    if checkpoint:
        options = {}
        if name in ("inception_v3", "googlenet"):
            # The pretrained weights need `transform_input`. Auxiliary heads run only in training.
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
            state = {k: v for k, v in checkpoint.state.items() if not _is_auxiliary_key(k)}
            checkpoint = replace(checkpoint, state=state)
        network = checkpoint.create_network(partial(models.get_model, name, **options))
    else:
        try:
            network = models.get_model(name, weights=weights)
        except OSError as error:
            raise InputError(f"The weights of {name} could not be downloaded: {error}") from None
    transform = weights.transforms()
    size = transform.crop_size[0]
    resize = ResizeConfig(
        crop_fraction=size / transform.resize_size[0], interpolation=transform.interpolation.value
    )
    classes = weights.meta["categories"]
    return LoadedNetwork(network, (3, size, size), transform.mean, transform.std, classes, resize)


def _is_auxiliary_key(key: str) -> bool:
    return not {"AuxLogits", "aux1", "aux2"}.isdisjoint(key.split("."))


def load_factory_model(name: str, checkpoint: Checkpoint | None) -> LoadedNetwork:
    """Call the function "package.module:factory" in `name`, and load `checkpoint` if given."""
    module_name, _, function_name = name.partition(":")
    add_working_directory_to_path()
    try:
        network = getattr(import_module(module_name), function_name)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Calling {name} without arguments failed: {error}") from None
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, got {type(network).__name__}.")
    return LoadedNetwork(checkpoint.load_into(network) if checkpoint else network)
