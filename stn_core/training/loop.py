"""The training loop. Each step has its own seed, so a resumed run ends on the same weights."""

import math
import time
from collections.abc import Callable

import torch
from torch import nn

from stn_core.errors import InputError
from stn_core.models.base import BaseClassifier
from stn_core.runtime import retain_freed_memory
from stn_core.sampling.noise import derive_seed
from stn_core.training.checkpoint import Checkpoint, CheckpointWriter
from stn_core.training.data import TrainingData
from stn_core.training.optimizer import MuonAdamW
from stn_core.training.step import TrainingStep

CHECKPOINT_SECONDS = 30.0
# Reading the loss from an accelerator synchronizes with it, so do so only at this interval.
_LOSS_READ_SECONDS = 0.5

# Called after each step with the completed step count, the total step count and the loss. The
# loss is NaN while a backbone's features are computed.
ProgressCallback = Callable[[int, int, float], None]


@retain_freed_memory()
def run_training_loop(
    network: BaseClassifier,
    data: TrainingData,
    *,
    writer: CheckpointWriter,
    checkpoint: Checkpoint | None,
    progress: ProgressCallback | None,
    parameters: nn.ParameterList | None = None,
) -> None:
    """Train `network` by `writer.plan`, and leave it in evaluation mode.

    Args:
        network: The model, on the device of `data.labels`.
        data: The training images.
        writer: Saves a checkpoint every `CHECKPOINT_SECONDS` and after the last step.
        checkpoint: The state to resume from.
        progress: Called after each step.
        parameters: If given, only these are updated, all by AdamW.
    """
    plan, images, labels, device = writer.plan, data.images, data.labels, data.labels.device
    assert plan.epochs and plan.batch_size and plan.learning_rate
    module = network.train().trainable_module
    optimizer = MuonAdamW(parameters or module, plan.learning_rate)
    first_step = checkpoint.step if checkpoint else 0
    if checkpoint and first_step:
        checkpoint.restore_state(module, optimizer)
    batch_count = math.ceil(len(labels) / plan.batch_size)
    step_count = plan.epochs * batch_count
    run_step = TrainingStep(network, optimizer, plan=plan, style=data.style, step_count=step_count)
    saved_time, loss_read_time, loss_value = time.monotonic(), -math.inf, math.nan

    for step in range(first_step, step_count):
        epoch, batch_index = divmod(step, batch_count)
        if batch_index == 0 or step == first_step:
            shuffle = torch.Generator().manual_seed(derive_seed(plan.seed, 1 + epoch))
            order = torch.randperm(len(labels), generator=shuffle).to(device)
            batches = order.tensor_split(batch_count)
        loss = run_step(step, images[batches[batch_index]], labels[batches[batch_index]])
        is_last = step + 1 == step_count
        if is_last or time.monotonic() - saved_time >= CHECKPOINT_SECONDS:
            check_loss(loss, plan.learning_rate)
            writer.save_state(step + 1, module, optimizer, is_complete=is_last)
            saved_time = time.monotonic()
        if progress:
            if device.type == "cpu" or time.monotonic() - loss_read_time >= _LOSS_READ_SECONDS:
                loss_value, loss_read_time = loss.item(), time.monotonic()
            progress(step + 1, step_count, loss_value)
    network.eval()


def check_loss(loss: torch.Tensor, learning_rate: float) -> None:
    """Raise InputError if `loss` is NaN or infinite."""
    if not loss.isfinite():
        raise InputError(
            f"Training diverged at learning_rate={learning_rate:g}. Try a lower one, with another "
            "output directory."
        )
