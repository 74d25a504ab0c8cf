"""Samplers of the perturbed copies that recipes train on: noisy or adversarial."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stn_core.attacks.lp_norms import normalize_lp
from stn_core.attacks.objective import make_value_and_grad
from stn_core.attacks.pgd import iter_pgd_steps
from stn_core.sampling.noise import sample_noise_like
from stn_core.training.losses import Batch, PerturbationSampler, compute_kl_divergence
from stn_core.training.plan import Plan
from stn_core.training.recipes import RECIPES

# The attack size ramps up over this fraction of the run. At full size from the first step, a
# small network collapses to one class.
_RAMP_FRACTION = 0.15


@dataclass(frozen=True)
class StepContext:
    """The state of one training step.

    Attributes:
        plan: The run's plan, with its defaults resolved.
        progress: The completed fraction of the run.
    """

    network: nn.Module
    plan: Plan
    progress: float
    generator: torch.Generator


def make_identity_sampler(batch: Batch, context: StepContext) -> PerturbationSampler:
    """Return a sampler of the unperturbed images."""
    return lambda: batch.images


def make_noise_sampler(batch: Batch, context: StepContext) -> PerturbationSampler:
    """Return a sampler of noisy copies, with an adversarial step if the plan has `smoothadv`."""
    sample = make_random_noise_sampler(batch.images, context.plan, context.generator)
    return make_smoothadv_sampler(batch, context, sample) if context.plan.smoothadv else sample


def make_random_noise_sampler(
    images: Tensor, plan: Plan, generator: torch.Generator
) -> PerturbationSampler:
    """Return a sampler of noisy copies. Each image's σ is drawn once, and its noise each call."""
    sigma_min, sigma_max = plan.sigma_range
    assert plan.sigma_power is not None
    uniform = torch.rand(len(images), 1, 1, 1, generator=generator, device=images.device)
    sigmas = sigma_min + (sigma_max - sigma_min) * uniform.pow(plan.sigma_power)
    return lambda: images + sigmas * sample_noise_like(images, plan.noise, generator)


@torch.no_grad()
def make_smoothadv_sampler(
    batch: Batch, context: StepContext, sample_noisy: PerturbationSampler
) -> PerturbationSampler:
    """SmoothAdv (Salman et al. 2019): all noisy copies of an image take one adversarial step.

    The step is not clipped to [0, 1], because a certified ball is not either.
    """
    copies = torch.stack([sample_noisy() for _ in range(RECIPES[context.plan.recipe].copy_count)])

    def compute_loss(shift: Tensor) -> Tensor:
        log_probs = batch.forward((copies + shift).flatten(0, 1)).log_softmax(1)
        log_sum = log_probs.unflatten(0, copies.shape[:2]).logsumexp(0)
        return F.nll_loss(log_sum, batch.labels, reduction="none")

    with _freeze_model(context.network):
        _, gradient = make_value_and_grad(compute_loss)(torch.zeros_like(copies[0]))
    step_size = _apply_ramp(context.plan.smoothadv, context.progress)
    return iter((copies + step_size * normalize_lp(gradient, "l2")).unbind()).__next__


def make_cross_entropy_attack_sampler(batch: Batch, context: StepContext) -> PerturbationSampler:
    """Return a sampler of ℓ∞ PGD examples that maximize cross-entropy (Madry et al. 2018)."""
    return lambda: _run_pgd(
        batch, context, lambda logits: F.cross_entropy(logits, batch.labels, reduction="none")
    )


def make_kl_attack_sampler(batch: Batch, context: StepContext) -> PerturbationSampler:
    """Return a sampler of ℓ∞ PGD examples that maximize the KL from the clean prediction."""
    with torch.no_grad(), _freeze_model(context.network):
        clean = batch.forward(batch.images)
    return lambda: _run_pgd(batch, context, lambda logits: compute_kl_divergence(clean, logits))


@torch.no_grad()
def _run_pgd(batch: Batch, context: StepContext, loss_fn: Callable[[Tensor], Tensor]) -> Tensor:
    images, step_count = batch.images, context.plan.attack_steps
    assert step_count is not None
    epsilon = _apply_ramp(context.plan.epsilon, context.progress)
    uniform = torch.rand(images.shape, generator=context.generator, device=images.device)
    value_and_grad = make_value_and_grad(lambda points: loss_fn(batch.forward(points)))
    with _freeze_model(context.network):
        steps = iter_pgd_steps(
            lambda points, _: value_and_grad(points),
            images,
            images.new_full([len(images)], epsilon),
            "linf",
            step_count,
            exact=False,
            start=images + epsilon * (2 * uniform - 1),
        )
        return deque(steps, maxlen=1)[0]


def _apply_ramp(size: float | None, progress: float) -> float:
    assert size is not None
    return size * min(1, 0.3 + progress / _RAMP_FRACTION)


@contextmanager
def _freeze_model(network: nn.Module) -> Iterator[None]:
    """Disable weight gradients and BatchNorm updates for the duration of an attack."""
    trainable = [weight for weight in network.parameters() if weight.requires_grad]
    network.eval().requires_grad_(False)
    yield
    network.train()
    for weight in trainable:
        weight.requires_grad_(True)
