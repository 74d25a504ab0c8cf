"""`train`: from a plan to a model directory."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from stn_core.models.base import BaseClassifier
from stn_core.models.card import Card
from stn_core.models.storage import pack_weights
from stn_core.sampling.devices import choose_device
from stn_core.training.checkpoint import CheckpointWriter
from stn_core.training.data import TrainingData, load_training_data
from stn_core.training.finetune import create_finetuned_model, finetune_model
from stn_core.training.initial_model import Setup, create_network, resolve_setup
from stn_core.training.loop import ProgressCallback, run_training_loop
from stn_core.training.measure import calibrate_activation_limits, measure_accuracy
from stn_core.training.output import open_output_directory, write_final_model
from stn_core.training.plan import Plan
from stn_core.training.recipes import NOISE_OPTIONS

_LOGGER = logging.getLogger(__name__)


def train(
    plan: Plan,
    out: str | Path,
    *,
    data_dir: Path | None = None,
    device: str | None = None,
    progress: ProgressCallback | None = None,
    report: Callable[[str], None] = _LOGGER.info,
) -> Card:
    """Train a model and write it to a directory. The same call resumes an interrupted run.

    No existing model is overwritten. A run is resumed only with the same settings, images, class
    names and initial model, and then ends on the weights of an uninterrupted run.

    Args:
        plan: What to train.
        out: The output directory.
        data_dir: Where MNIST and CIFAR-10 are stored.
        device: "cpu", "cuda" or "mps". None selects the default device.
        progress: Called after each step with the completed steps, the total steps and the loss.
        report: Called with a sentence on the expected time, before a backbone is fine-tuned.

    Returns:
        The new model's card.

    Raises:
        InputError: The plan does not apply to its data or model, or `out` cannot be used.
    """
    directory, torch_device = Path(out), choose_device(device)
    with open_output_directory(directory) as checkpoint, ExitStack() as open_files:
        setup = resolve_setup(
            checkpoint.fill_stored_weight(plan) if checkpoint else plan,
            directory.resolve().name,
            data_dir,
            is_released_run=checkpoint is not None and checkpoint.format == 1,
        )
        plan, card = setup.plan, setup.card
        data = load_training_data(
            plan,
            setup.dataset,
            card,
            device=torch_device,
            data_dir=data_dir,
            cache_directory=directory,
            open_files=open_files,
        )
        writer = CheckpointWriter(directory, plan, _describe_inputs(setup, data))
        if checkpoint:
            checkpoint.check_same_run(plan, writer.inputs)
        options: dict[str, Any] = {"writer": writer, "checkpoint": checkpoint, "progress": progress}
        network: BaseClassifier
        if setup.initial and setup.mode == "backbone":
            if not checkpoint:
                writer.save_state()
            model = create_finetuned_model(setup.initial, plan, len(card.classes), directory)
            finetune_model(model.to(torch_device), data, report=report, **options)
            network, card = model, card.model_copy(update={"finetuned": model.config})
        else:
            network = create_network(setup)
            network.to(torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            run_training_loop(network, data, **options)
        weights = pack_weights(network)
        card = _add_measurements(card, network, weights, plan, data)
        write_final_model(directory, weights, card)
    return card


def _describe_inputs(setup: Setup, data: TrainingData) -> dict[str, Any]:
    return {
        "class names": setup.card.classes,
        "training images": data.digest,
        "start_from weights": setup.initial.card.sha256 if setup.initial else None,
    }


def _add_measurements(
    card: Card, network: BaseClassifier, weights: bytes, plan: Plan, data: TrainingData
) -> Card:
    """Add the measurements of `weights`, which are rounded versions of the network's."""
    network.trainable_module.load_state_dict(safetensors.torch.load(weights))
    activation_limits: tuple[float, ...] = ()
    if card.layers:
        sigma_max = plan.sigma_max or NOISE_OPTIONS["sigma_max"][data.style]
        activation_limits = calibrate_activation_limits(network, data.images, plan.noise, sigma_max)
    accuracy = measure_accuracy(
        network, data.validation_images, data.validation_labels, plan.noise, data.measured_on
    )
    # The oldest format that has every field in use, so that older releases can open the model.
    version = 4 if card.finetuned else 3 if card.soft or card.mirror else 2 if card.base else 1
    return card.model_copy(
        update={
            "format": version,
            "sha256": hashlib.sha256(weights).hexdigest(),
            "activation_limits": activation_limits,
            "accuracy": accuracy,
        }
    )
