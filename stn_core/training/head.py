"""Train a linear head on features that a frozen backbone computes once."""

import math

import torch
from torch import Tensor

from stn_core.models.finetuned import LinearHead
from stn_core.models.inference import Forward
from stn_core.sampling.noise import derive_seed
from stn_core.training import losses
from stn_core.training.augment import apply_elastic_transform, augment_batch
from stn_core.training.data import TrainingData
from stn_core.training.loop import ProgressCallback, check_loss
from stn_core.training.optimizer import MuonAdamW
from stn_core.training.perturb import make_random_noise_sampler
from stn_core.training.plan import Plan
from stn_core.training.recipes import RECIPES
from stn_core.training.tensor_file import TensorFile

_MIN_STEP_COUNT = 600
# The loss gains this constant × ‖weight‖² / 2, divided by the number of images.
_L2_PENALTY = 10.0
_STATISTICS_ROW_COUNT = 1024
# Images per seed. It is fixed, so that a run draws the same noise after it is resumed.
FEATURE_BATCH_SIZE = 16


@torch.no_grad()
def cache_features(
    extract: Forward,
    data: TrainingData,
    plan: Plan,
    features: TensorFile,
    progress: ProgressCallback | None,
) -> None:
    """Complete `features`: a row per clean image, then `plan.epochs` passes of perturbed copies.

    Args:
        extract: The backbone, from images in [0, 1] to features.
        data: The training images.
        plan: A plan with resolved defaults. Its recipe decides whether the copies are noisy.
        features: The rows of an interrupted call with the same arguments, or an empty file.
        progress: Called after each batch.
    """
    assert plan.epochs
    image_count, generator = len(data.labels), torch.Generator(data.labels.device)
    batch_count = math.ceil(image_count / FEATURE_BATCH_SIZE)
    step_count = (1 + plan.epochs) * batch_count
    complete_epochs, extra_rows = divmod(len(features), image_count)
    features.truncate(len(features) - extra_rows % FEATURE_BATCH_SIZE)
    for step in range(complete_epochs * batch_count + extra_rows // FEATURE_BATCH_SIZE, step_count):
        epoch, batch_index = divmod(step, batch_count)
        start = batch_index * FEATURE_BATCH_SIZE
        images = data.images[start : start + FEATURE_BATCH_SIZE] / 255
        if epoch:
            generator.manual_seed(derive_seed(plan.seed, 0, 3) + step)
            if not plan.no_augment:
                images = augment_batch(images, data.style, generator)
            if plan.bend:
                images = apply_elastic_transform(images, plan.bend, generator)
            if RECIPES[plan.recipe].uses_noise:
                images = make_random_noise_sampler(images, plan, generator)()
        features.append(extract(images))
        if progress:
            progress(step + 1, step_count, math.nan)


def train_head(head: LinearHead, features: TensorFile, labels: Tensor, plan: Plan) -> None:
    """Minimize the recipe's loss on cached features, with an ℓ2 penalty on the head's weights.

    Args:
        head: An untrained head, on the device of `labels`.
        features: The rows that `cache_features` wrote.
        labels: The class index of each image.
        plan: A plan with resolved defaults, whose recipe needs no gradients of the input.
    """
    generator = torch.Generator().manual_seed(derive_seed(plan.seed, 0, 4))
    rows = features[torch.randperm(len(features), generator=generator)[:_STATISTICS_ROW_COUNT]]
    head.mean.copy_(rows.mean(0))
    head.std.copy_((rows - head.mean).std().clamp_min(1e-12))
    assert plan.epochs and plan.batch_size and plan.learning_rate
    image_count, copy_count, recipe = len(labels), plan.epochs, RECIPES[plan.recipe]
    step_count = max(_MIN_STEP_COUNT, 4 * len(features) // plan.batch_size)
    optimizer = MuonAdamW(head, plan.learning_rate)
    for step in range(step_count):
        indices = torch.randint(image_count, [plan.batch_size], generator=generator)

        def sample_copy(indices: Tensor = indices) -> Tensor:
            epochs = 1 + torch.randint(copy_count, indices.shape, generator=generator)
            return features[epochs * image_count + indices]

        batch = losses.Batch(head, features[indices], labels[indices])
        loss = getattr(losses, recipe.loss)(batch, sample_copy, plan.weight)
        if not recipe.uses_labels:
            # A new head has no predictions to keep stable until it has learned the clean images.
            loss += losses.compute_cross_entropy_loss(batch, batch.images.clone, 0)
        optimizer.set_progress((step + 0.5) / step_count)
        optimizer.step(loss + _L2_PENALTY / (2 * image_count) * head.weight.square().sum())
    check_loss(loss, plan.learning_rate)
