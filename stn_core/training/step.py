"""One training step: augmentation, perturbation, loss and update."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from stn_core.models.card import Style
from stn_core.sampling.devices import has_fast_bfloat16
from stn_core.sampling.noise import derive_seed
from stn_core.training import losses, perturb
from stn_core.training.augment import apply_elastic_transform, augment_batch
from stn_core.training.optimizer import MuonAdamW
from stn_core.training.plan import Plan
from stn_core.training.recipes import RECIPES


class TrainingStep:
    """Updates `network` on one batch. Each step has its own seed, so a run can resume exactly.

    Args:
        network: A module on its training device.
        optimizer: The optimizer of its trainable weights.
        plan: The run's plan, with its defaults resolved.
        style: The image style, which selects the augmentation.
        step_count: The number of steps in the run.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: MuonAdamW,
        *,
        plan: Plan,
        style: Style,
        step_count: int,
    ) -> None:
        self._device = device = next(network.parameters()).device
        self._optimizer, self._style, self._step_count = optimizer, style, step_count
        self._context = perturb.StepContext(network, plan, 0, torch.Generator(device))
        self._first_seed = derive_seed(plan.seed)
        self._use_bfloat16 = has_fast_bfloat16(device)

    def __call__(self, step_index: int, pixels: Tensor, labels: Tensor) -> Tensor:
        """Run step `step_index` on uint8 NCHW `pixels`, and return its loss on the device."""
        self._context.generator.manual_seed(self._first_seed + step_index)
        context = replace(self._context, progress=step_index / self._step_count)
        self._optimizer.set_progress((step_index + 0.5) / self._step_count)
        plan, generator = self._context.plan, self._context.generator
        images = pixels / 255
        if not plan.no_augment:
            images = augment_batch(images, self._style, generator)
        if plan.bend:
            images = apply_elastic_transform(images, plan.bend, generator)
        recipe, batch = RECIPES[plan.recipe], losses.Batch(self._compute_logits, images, labels)
        sample = getattr(perturb, recipe.perturbation)(batch, context)
        loss: Tensor = getattr(losses, recipe.loss)(batch, sample, plan.weight)
        self._optimizer.step(loss)
        return loss.detach()

    def _compute_logits(self, images: Tensor) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._use_bfloat16):
            logits: Tensor = self._context.network(
                images.contiguous(memory_format=torch.channels_last)
            )
        return logits.float()
