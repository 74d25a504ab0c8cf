"""Fine-tune a backbone: first a new head on cached features, then end to end if that is needed.

Training the head first keeps random gradients out of the backbone (Kumar et al. 2022).
"""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from stn_core.models.base import BaseClassifier
from stn_core.models.card import CARD_FILE, WEIGHTS_FILE, Style, has_card, resolve_model_directory
from stn_core.models.external import is_factory_name
from stn_core.models.features import FeatureExtractor
from stn_core.models.finetuned import FineTunedModel, build_finetuned_model
from stn_core.models.finetuned_config import (
    BACKBONE_DIRECTORY,
    BACKBONE_WEIGHTS_FILE,
    FineTunedConfig,
)
from stn_core.models.inference import Forward
from stn_core.models.storage import load_model
from stn_core.training.checkpoint import Checkpoint, CheckpointWriter
from stn_core.training.data import TrainingData
from stn_core.training.head import FEATURE_BATCH_SIZE, cache_features, train_head
from stn_core.training.loop import ProgressCallback, run_training_loop
from stn_core.training.measure import MEASURED_SIGMAS, build_fast_forward
from stn_core.training.output import FEATURES_FILE
from stn_core.training.plan import Plan
from stn_core.training.recipes import RECIPES
from stn_core.training.tensor_file import TensorFile

# By default the cached copies have as many pixels as 1,200 photos, in 2 to 16 epochs.
_COPY_PIXEL_BUDGET = 1200 * 224**2
_MIN_EPOCHS, _MAX_EPOCHS = 2, 16
_HEAD_DEFAULTS = {"learning_rate": 0.005}
_END_TO_END_HEAD_DEFAULTS = {"epochs": 2, "batch_size": 8, "learning_rate": 0.001}
_TRAIN_ALL_DEFAULTS = {"epochs": 10, "batch_size": 16, "learning_rate": 0.0002}
_PHOTO_NOISE_DEFAULTS = {"sigma_max": 0.6, "sigma_power": 1.0}
_MODEL_FILE_PATTERNS = ("*.json", "*.safetensors", "pytorch_model*.bin")


def is_end_to_end(plan: Plan) -> bool:
    """Tell whether `plan` needs gradients through the backbone."""
    return bool(plan.train_all or plan.smoothadv or RECIPES[plan.recipe].uses_input_gradients)


def resolve_defaults(plan: Plan, style: Style, shape: tuple[int, ...], image_count: int) -> Plan:
    """Fill in the defaults for fine-tuning a backbone.

    Args:
        plan: The user's plan.
        style: The style of the training images.
        shape: The backbone's input shape.
        image_count: The number of training images.

    Returns:
        The resolved plan. With a frozen backbone, more images get fewer epochs.
    """
    defaults: dict[str, Any]
    if is_end_to_end(plan):
        defaults = _TRAIN_ALL_DEFAULTS if plan.train_all else _END_TO_END_HEAD_DEFAULTS
    else:
        epochs = round(_COPY_PIXEL_BUDGET / (image_count * shape[1] * shape[2]))
        max_epochs = _MAX_EPOCHS if RECIPES[plan.recipe].uses_noise else _MIN_EPOCHS
        defaults = _HEAD_DEFAULTS | {"epochs": min(max(epochs, _MIN_EPOCHS), max_epochs)}
    if style == "photo" and (plan.sigma_min or 0) < _PHOTO_NOISE_DEFAULTS["sigma_max"]:
        defaults = defaults | _PHOTO_NOISE_DEFAULTS
    return plan.with_defaults(style, image_count, **defaults)


def create_finetuned_model(
    initial: BaseClassifier, plan: Plan, num_classes: int, directory: Path
) -> FineTunedModel:
    """Put an untrained head on a backbone, and copy the backbone's local files to `directory`.

    Args:
        initial: The model of `plan.start_from`. It is modified.
        plan: The run's plan.
        num_classes: The number of classes to train.
        directory: The output directory.

    Returns:
        A model whose directory depends on no other local file.
    """
    assert plan.start_from
    copies = directory / BACKBONE_DIRECTORY
    if config := initial.card.finetuned:
        if config.copy_name or config.has_weights_file:
            source = resolve_model_directory(plan.start_from) / BACKBONE_DIRECTORY
            shutil.copytree(source, copies, dirs_exist_ok=True)
        config = config.model_copy(update={"is_trained": config.is_trained or plan.train_all})
        extractor = initial.get_submodule("extractor")
        assert isinstance(extractor, FeatureExtractor)
        model = FineTunedModel(extractor, config, num_classes)
    else:
        config = _store_backbone(initial, plan, copies)
        # Building it as `load_model` will shows now, not after training, that the files suffice.
        factory = plan.start_from if is_factory_name(plan.start_from) else None
        with torch.random.fork_rng(devices=[]):
            model = build_finetuned_model(
                config, directory, num_classes, factory=factory, load_backbone=load_model
            )
    model.extractor.requires_grad_(plan.train_all)
    return model.eval()


def _store_backbone(backbone: BaseClassifier, plan: Plan, copies: Path) -> FineTunedConfig:
    """Copy a backbone's local files to `copies`, and describe how to load it again."""
    assert plan.start_from
    copy_name = _copy_local_model(plan.start_from, copies)
    spec = {key: value for key, value in plan.model_spec.items() if key != "weights"}
    # A factory's weights may be random, or come from a file that only the factory names.
    has_weights_file = bool(plan.weights) or is_factory_name(plan.start_from)
    if has_weights_file:
        _write_weights(backbone.get_submodule("network"), copies / BACKBONE_WEIGHTS_FILE)
        # The original file may have stated the normalization.
        spec |= {key: backbone.get_buffer(key).flatten().tolist() for key in ("mean", "std")}
    with torch.no_grad():
        feature_count = FeatureExtractor(backbone)(
            torch.zeros(1, *backbone.card.input_shape)
        ).shape[1]
    return FineTunedConfig(
        name=Path(plan.start_from).name if copy_name else plan.start_from,
        sha256=backbone.card.sha256,
        copy_name=copy_name,
        has_weights_file=has_weights_file,
        feature_count=feature_count,
        is_trained=plan.train_all,
        **spec,
    )


def _copy_local_model(name: str, copies: Path) -> str | None:
    """Copy a model's file or directory. A pretrained one too, since a release may replace it."""
    patterns: tuple[str, ...]
    if has_card(name):
        source, patterns = resolve_model_directory(name), (CARD_FILE, WEIGHTS_FILE)
    elif (Path(name) / "config.json").is_file():
        source, patterns = Path(name), _MODEL_FILE_PATTERNS
    elif Path(name).suffix and Path(name).is_file():
        copies.mkdir(exist_ok=True)
        return Path(shutil.copyfile(name, copies / f"model{Path(name).suffix}")).name
    else:
        return None
    (copies / "model").mkdir(parents=True, exist_ok=True)
    for pattern in patterns:
        for path in source.glob(pattern):
            shutil.copyfile(path, copies / "model" / path.name)
    return "model"


def _write_weights(network: nn.Module, path: Path) -> None:
    # safetensors refuses tensors that share memory, so each is cloned.
    state = {name: value.contiguous().clone() for name, value in network.state_dict().items()}
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(safetensors.torch.save(state))


def finetune_model(
    model: FineTunedModel,
    data: TrainingData,
    *,
    writer: CheckpointWriter,
    checkpoint: Checkpoint | None,
    progress: ProgressCallback | None,
    report: Callable[[str], None],
) -> None:
    """Train `model` by `writer.plan`. A resumed run reuses the features that it has cached.

    Args:
        model: The result of `create_finetuned_model`, on the device of `data.labels`.
        data: The training images.
        writer: Saves the run's checkpoints.
        checkpoint: The state to resume from.
        progress: Called after each batch of features, then after each end-to-end step.
        report: Receives the expected time, before the work starts.
    """
    plan, device, shape = writer.plan, data.labels.device, tuple(data.images.shape[1:])
    head_plan = _create_head_plan(plan, data) if is_end_to_end(plan) else plan
    assert head_plan.epochs
    extract = build_fast_forward(model.extractor, shape, device, model.cpu_batch_size)
    with (writer.directory / FEATURES_FILE).open("a+b") as file:
        features = TensorFile(file, (model.config.feature_count,), torch.float32, device)
        pass_count = (1 + head_plan.epochs) * len(data.labels) - len(features)
        pass_count += _count_end_to_end_passes(plan) * len(data.labels)
        pass_count += (1 + len(MEASURED_SIGMAS)) * len(data.validation_labels)
        minutes = math.ceil(pass_count * _measure_seconds_per_image(extract, data) / 60)
        report(
            f"Training {'all weights of' if plan.train_all else 'a new head on'} "
            f"{model.config.name} with {len(data.labels):,} images of {shape[1]} × {shape[2]} "
            f"pixels. Expected time on {device}: about {minutes:,} min."
        )
        cache_features(extract, data, head_plan, features, progress)
        train_head(model.head, features, data.labels, head_plan)
    if is_end_to_end(plan):
        parameters = nn.ParameterList(p for p in model.parameters() if p.requires_grad)
        run_training_loop(
            model,
            data,
            writer=writer,
            checkpoint=checkpoint,
            progress=progress,
            parameters=parameters,
        )
    else:
        writer.save_state(is_complete=True)


def _create_head_plan(plan: Plan, data: TrainingData) -> Plan:
    """Plan the head that end-to-end training starts from: cross-entropy on a few copies."""
    head_plan = replace(
        plan,
        recipe="gaussian" if RECIPES[plan.recipe].uses_noise else "plain",
        epochs=_MIN_EPOCHS,
        train_all=False,
        **dict.fromkeys(("weight", "smoothadv", "epsilon", "attack_steps"), None),  # type: ignore[arg-type]
        learning_rate=None,
        batch_size=None,
    )
    return resolve_defaults(head_plan, data.style, tuple(data.images.shape[1:]), len(data.labels))


def _count_end_to_end_passes(plan: Plan) -> int:
    """Estimate the end-to-end cost of one image, in forward passes."""
    if not is_end_to_end(plan):
        return 0
    assert plan.epochs
    copy_count = (1 if plan.weight is None else 2) + (plan.attack_steps or 0) + bool(plan.smoothadv)
    return plan.epochs * copy_count * (4 if plan.train_all else 3)


@torch.no_grad()
def _measure_seconds_per_image(extract: Forward, data: TrainingData) -> float:
    images = data.images[:FEATURE_BATCH_SIZE] / 255
    extract(images).cpu()  # the first call selects kernels
    start_time = time.perf_counter()
    extract(images).cpu()
    return (time.perf_counter() - start_time) / len(images)
