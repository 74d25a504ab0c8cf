"""Load and save a model directory: safetensors weights, and the card that describes them."""

import hashlib
from pathlib import Path
from typing import Unpack

import safetensors.torch
import torch

from stn_core.errors import InputError
from stn_core.models.base import BaseClassifier
from stn_core.models.card import (
    CARD_FILE,
    WEIGHTS_FILE,
    Card,
    check_unambiguous_name,
    has_card,
    read_card,
    resolve_model_directory,
)
from stn_core.models.convnet import ConvNet
from stn_core.models.download import get_verified_backbone_path
from stn_core.models.external import load_external_model
from stn_core.models.finetuned import build_finetuned_model
from stn_core.models.noise_adapted_vit import NoiseAdaptedViT
from stn_core.models.spec import ExternalModelSpec
from stn_core.paths import write_atomically

# Fields that later card formats added. They are written only if they are set.
_OPTIONAL_FIELDS = ("base", "soft", "mirror", "resize", "finetuned")


def load_model(model: str | Path, **spec: Unpack[ExternalModelSpec]) -> BaseClassifier:
    """Load a classifier of images in [0, 1]. No pickle is run.

    Args:
        model: A pretrained model's name; a directory written by `stn train`; "timm:NAME"; a
            transformers hub name or directory; a torchvision name; "cifar_resnet20" or
            "cifar_resnet110"; a .onnx or .pt2 file; or "package.module:factory".
        **spec: `weights`, `shape`, `mean`, `std` and `classes`, for a model without a card.
            `factory`, for a fine-tuned model whose backbone comes from one.

    Returns:
        A float32 module in evaluation mode that returns a score per class, with a `.card`.
    """
    check_unambiguous_name(model)
    if not has_card(model):
        return load_external_model(str(model), spec)
    card, directory = read_card(model), resolve_model_directory(model)
    if invalid := [key for key in spec if key != "factory" or not card.finetuned]:
        raise InputError(f"{model} has a card, so it takes no {', '.join(invalid)}.")
    with torch.random.fork_rng(devices=[]):
        network = _build_network(card, directory, spec.get("factory"))
    if card.has_weights:
        _load_weights(network, directory / WEIGHTS_FILE, card.sha256)
    network.attach_card(card)
    return network.eval()


def _build_network(card: Card, directory: Path, factory: str | None) -> BaseClassifier:
    """Create the architecture that `card` describes. A new kind of model is added here."""
    num_classes = len(card.classes)
    if card.finetuned:
        return build_finetuned_model(
            card.finetuned, directory, num_classes, factory=factory, load_backbone=load_model
        )
    if card.base:
        network = NoiseAdaptedViT(card.base, get_verified_backbone_path(card.base))
        if card.has_weights:
            network.add_adapters()
        return network
    return ConvNet(
        card.layers, card.input_shape[0], num_classes, soft=card.soft, mirror=card.mirror
    )


def _load_weights(network: BaseClassifier, path: Path, sha256: str) -> None:
    if not path.is_file():
        raise InputError(
            f"{path} is missing. A model directory needs both its card and its weights."
        )
    weights = path.read_bytes()
    if hashlib.sha256(weights).hexdigest() != sha256:
        raise InputError(f"{path} is not the file that its card describes: the SHA-256 differs.")
    try:
        network.trainable_module.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError:
        raise InputError(f"{path} does not fit the layers and classes on its card.") from None


def pack_weights(network: BaseClassifier) -> bytes:
    """Serialize what training updates.

    Args:
        network: The model.

    Returns:
        Its `trainable_module` as safetensors, with convolution kernels rounded to float16.
    """
    return safetensors.torch.save(
        {
            name: (value.half() if value.dim() == 4 else value).contiguous().cpu()
            for name, value in network.trainable_module.state_dict().items()
        }
    )


def save_model(directory: Path, weights: bytes, card: Card) -> None:
    """Write a model's files atomically, the card last, since a card marks a finished model.

    Args:
        directory: An existing directory.
        weights: The result of `pack_weights`. It is not written unless `card.has_weights`.
        card: The card.
    """
    unset_fields = {name for name in _OPTIONAL_FIELDS if not getattr(card, name)}
    text = card.model_dump_json(indent=1, exclude=unset_fields) + "\n"
    files = {WEIGHTS_FILE: weights} if card.has_weights else {}
    for name, content in (files | {CARD_FILE: text.encode()}).items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
