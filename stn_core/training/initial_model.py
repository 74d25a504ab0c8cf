"""Decide what a plan trains: a ConvNet, an imagenet model's adapters, or a backbone's new head."""

import logging
import statistics
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image

from stn_core.data.class_names import match_class_names
from stn_core.data.datasets import STANDARD_DATASETS, Dataset, as_dataset
from stn_core.data.directories import list_image_files
from stn_core.errors import InputError
from stn_core.models.base import BaseClassifier
from stn_core.models.card import Card, is_high_resolution
from stn_core.models.convnet import DIGIT_LAYERS, PHOTO_LAYERS, STEM_LAYER, ConvNet, scale_channels
from stn_core.models.storage import load_model
from stn_core.sampling.noise import derive_seed
from stn_core.training import finetune
from stn_core.training.data import resolve_holdout
from stn_core.training.plan import Plan
from stn_core.training.recipes import RECIPES

DEFAULT_BACKBONE = "imagenet-stn"
_DEFAULT_SHAPE = (3, 32, 32)
_MIN_IMAGE_SIZE = 8
_SIZE_SAMPLE_COUNT = 25
# The default γ on pretrained features, which is smaller than that of a ConvNet.
_PRETRAINED_STN_WEIGHTS = {"digit": 2.0, "photo": 1.0}
_LOGGER = logging.getLogger(__name__)

Mode = Literal["convnet", "adapters", "backbone"]


@dataclass(frozen=True)
class Setup:
    """A run before any image is read.

    Attributes:
        plan: The plan, with its defaults resolved.
        mode: What is trained.
        initial: The model of `plan.start_from`.
        dataset: The training set, prepared as the model's input.
        card: The new model's card, without the fields that depend on its weights.
    """

    plan: Plan
    mode: Mode
    initial: BaseClassifier | None
    dataset: Dataset
    card: Card


def resolve_setup(plan: Plan, name: str, data_dir: Path | None, *, is_released_run: bool) -> Setup:
    """Load the initial model, open the data, and check that the plan applies to them.

    Args:
        plan: The user's plan.
        name: The new model's name.
        data_dir: Where the standard data sets are stored.
        is_released_run: Whether a format 1 checkpoint is resumed. Those runs have no new head.

    Returns:
        The setup.
    """
    image_size = 0 if plan.data in STANDARD_DATASETS else _estimate_image_size(Path(plan.data))
    is_large = is_high_resolution([image_size])
    if is_large and not (plan.start_from or is_released_run or _is_new_network_requested(plan)):
        plan = replace(plan, start_from=DEFAULT_BACKBONE)
    initial = None
    if plan.start_from:
        # A factory may initialize its weights at random, and a resumed run needs the same ones.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(plan.seed, 0, 1))
            initial = load_model(plan.start_from, **plan.model_spec)
    dataset, mode = _open_dataset(plan, initial, data_dir, is_released_run)
    channels, height, width = shape = dataset.pixels(0).shape
    if is_large and not is_high_resolution(shape):
        _LOGGER.warning(
            f"Warning: images of about {image_size} pixels are scaled down to {height} × {width}. "
            f"--start-from {DEFAULT_BACKBONE} keeps 224 × 224."
        )
    if initial and mode == "convnet":
        card = initial.card
        plan = replace(plan, soft=plan.soft or card.soft, mirror=plan.mirror or card.mirror)
    _check_plan(plan, mode, initial, dataset)
    plan = replace(plan, holdout=resolve_holdout(plan, dataset))
    if mode != "convnet" and plan.recipe == "stn" and plan.weight is None:
        plan = replace(plan, weight=_PRETRAINED_STN_WEIGHTS[dataset.style])
    if mode == "backbone":
        plan = finetune.resolve_defaults(plan, dataset.style, shape, len(dataset) - plan.holdout)
    else:
        plan = plan.with_defaults(dataset.style, len(dataset))
    layers = DIGIT_LAYERS if dataset.style == "digit" else PHOTO_LAYERS
    if plan.stem:
        layers = (STEM_LAYER, *layers)
    card = Card(
        name=name,
        data="imagenet" if mode == "adapters" else dataset.name,
        classes=dataset.classes,
        input_shape=(channels, height, width),
        style=initial.card.style if initial else dataset.style,
        layers=initial.card.layers if initial else scale_channels(layers, plan.width or 1),
        recipe=plan.recipe,
        noise=plan.noise,
        sigma_range=plan.sigma_range,
        commands=(*(initial.card.commands if initial else ()), plan.format_command(name)),
        sha256="",
        activation_limits=(),
        accuracy=None,
        base=initial.card.base if initial and mode == "adapters" else None,
        soft=plan.soft,
        mirror=plan.mirror,
        resize=initial.card.resize if initial else None,
    )
    return Setup(plan, mode, initial, dataset, card)


def _is_new_network_requested(plan: Plan) -> bool:
    """Every command on a card has a learning rate, so it repeats the network that it made."""
    options = plan.shape, plan.width, plan.stem, plan.soft, plan.mirror, plan.learning_rate
    return any(options) and not plan.train_all


def _estimate_image_size(directory: Path) -> int:
    """Return the median of the longer dimension, from the headers of a few images."""
    paths, sizes = list_image_files(directory, warn=False), []
    for path in paths[:: 1 + len(paths) // _SIZE_SAMPLE_COUNT]:
        # An array has no such header, and a damaged file is reported when it is decoded.
        with suppress(OSError, Image.DecompressionBombError), Image.open(directory / path) as image:
            sizes.append(max(image.size))
    return statistics.median_high(sizes or [0])


def _open_dataset(
    plan: Plan, initial: BaseClassifier | None, data_dir: Path | None, is_released_run: bool
) -> tuple[Dataset, Mode]:
    is_standard = plan.data in STANDARD_DATASETS
    if initial is None:
        if plan.shape and is_standard:
            raise InputError(f"shape is for a directory of images, got data={plan.data!r}.")
        shape = plan.shape or _DEFAULT_SHAPE
        if len(shape) != 3 or shape[0] not in (1, 3) or min(shape[1:]) < _MIN_IMAGE_SIZE:
            raise InputError(
                f"shape must be 1 or 3 channels, then a height and a width of at least "
                f"{_MIN_IMAGE_SIZE}, got {shape}."
            )
        shape = shape[0], shape[1], shape[2]
        return as_dataset(plan.data, shape=shape, train=True, data_dir=data_dir), "convnet"
    card = initial.card
    # A ConvNet does not take a resized standard data set, which `_check_plan` reports.
    input_card = None if is_standard and card.layers else card
    dataset = as_dataset(plan.data, input_card, train=True, match_classes=False, data_dir=data_dir)
    if card.layers:
        return dataset, "convnet"
    may_keep_classes = (
        is_released_run
        or not RECIPES[plan.recipe].uses_labels
        or len(dataset.classes) == len(card.classes)
    )
    if card.base and may_keep_classes and not plan.train_all:
        with suppress(InputError):
            indices = np.array(match_class_names(dataset.classes, card.classes))
            labels = indices[np.asarray(dataset.labels)]
            return replace(dataset, classes=card.classes, labels=labels), "adapters"
    return dataset, "backbone"


def _check_plan(plan: Plan, mode: Mode, initial: BaseClassifier | None, dataset: Dataset) -> None:
    if len(dataset.classes) < 2:
        raise InputError(f"Expected at least two class directories in {plan.data}, got one.")
    if initial and not initial.has_gradients:
        raise InputError(
            f"start_from must be a PyTorch model, which has gradients, got {plan.start_from}."
        )
    if initial and initial.card.input_shape != (shape := dataset.pixels(0).shape):
        raise InputError(
            f"{initial.card.name} takes images of another size: expected "
            f"{initial.card.input_shape}, got {shape} from {plan.data}."
        )
    if not RECIPES[plan.recipe].uses_labels and (
        mode == "convnet" or (mode == "backbone" and finetune.is_end_to_end(plan))
    ):
        raise InputError(
            f"The {plan.recipe} recipe has no label term, so it needs a frozen backbone, such as "
            f"start_from={DEFAULT_BACKBONE!r} without train_all or smoothadv. Use stn."
        )
    convnet_options = ["soft", "mirror"]
    if mode != "convnet" and (names := [name for name in convnet_options if getattr(plan, name)]):
        raise InputError(f"{names[0]} is for a ConvNet, got start_from={plan.start_from!r}.")
    if plan.mirror and dataset.style == "digit":
        raise InputError("mirror is for photos: a mirrored digit is not the same digit.")


def create_network(setup: Setup) -> BaseClassifier:
    """Create the network of a run in the "convnet" or "adapters" mode.

    Args:
        setup: The result of `resolve_setup`.

    Returns:
        The network. Its new weights depend only on the plan's seed.
    """
    plan, initial, card = setup.plan, setup.initial, setup.card
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(plan.seed, 0, 1))
        if initial and setup.mode == "adapters":
            initial.add_adapters()  # type: ignore[operator]
            return initial
        sizes = card.layers, card.input_shape[0], len(card.classes)
        network = ConvNet(*sizes, soft=plan.soft, mirror=plan.mirror)
    if initial:
        layers = list(initial.children())
        # With other classes, the last layer keeps its random initialization.
        copied_layers = layers if initial.card.classes == card.classes else layers[:-1]
        network.load_state_dict(torch.nn.Sequential(*copied_layers).state_dict(), strict=False)
    return network
