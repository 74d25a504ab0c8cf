"""Training losses. Each takes a `Batch`, a sampler of perturbed copies and a weight.

Copies of a batch share one forward pass, so that BatchNorm estimates the statistics of the
mixture that it normalizes at inference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stn_core.attacks.lp_norms import normalize_lp

# Returns a perturbed copy of the batch's images. Noise is resampled at each call.
PerturbationSampler = Callable[[], Tensor]
# The ℓ2 size of the margin loss's adversarial step, in units of each image's σ.
_MARGIN_STEP_SIZE = 2


@dataclass(frozen=True)
class Batch:
    """Images in [0, 1], their labels, and the function from images to float32 logits."""

    forward: Callable[[Tensor], Tensor]
    images: Tensor
    labels: Tensor


def compute_cross_entropy_loss(batch: Batch, sample: PerturbationSampler, weight: float) -> Tensor:
    """Cross-entropy on one perturbed copy."""
    return F.cross_entropy(batch.forward(sample()), batch.labels)


def compute_stn_loss(batch: Batch, sample: PerturbationSampler, weight: float) -> Tensor:
    """Li et al. 2019: clean cross-entropy, plus `weight` × the stability term.

    Unlike the paper, the clean softmax is a constant in the stability term. With its gradient,
    a large `weight` rewards a constant prediction.
    """
    clean, noisy = batch.forward(torch.cat([batch.images, sample()])).chunk(2)
    stability = F.cross_entropy(noisy, clean.detach().softmax(1))
    return F.cross_entropy(clean, batch.labels) + weight * stability


def compute_stability_loss(batch: Batch, sample: PerturbationSampler, weight: float) -> Tensor:
    """The stability term of `compute_stn_loss` alone, which uses no labels."""
    with torch.no_grad():
        clean = batch.forward(batch.images)
    return F.cross_entropy(batch.forward(sample()), clean.softmax(1))


def compute_consistency_loss(batch: Batch, sample: PerturbationSampler, weight: float) -> Tensor:
    """Jeong and Shin 2020: cross-entropy, KL to the mean softmax and entropy, on two copies."""
    log_probs = batch.forward(torch.cat([sample(), sample()])).log_softmax(1)
    copies = log_probs.unflatten(0, (2, -1))
    log_mean = copies.logsumexp(0) - math.log(2)
    divergence = compute_kl_divergence(log_mean, copies).mean()
    entropy: Tensor = -(log_mean.exp() * log_mean).sum(1).mean()
    return F.nll_loss(log_probs, batch.labels.repeat(2)) + weight * divergence + 0.5 * entropy


def compute_margin_loss(batch: Batch, sample: PerturbationSampler, weight: float) -> Tensor:
    """Cross-entropy on a noisy copy, plus `weight` × a bounded loss after one adversarial step.

    The second term is scaled by the copy's probability of the label, so that images which cannot
    reach the margin contribute little. This function backpropagates the first term itself,
    because the same backward pass gives the direction of the step.
    """
    noisy = sample().requires_grad_()
    losses = F.cross_entropy(batch.forward(noisy), batch.labels, reduction="none")
    torch.autograd.backward(losses.mean())
    assert noisy.grad is not None
    losses, sigmas = losses.detach(), (noisy.detach() - batch.images).std((1, 2, 3), keepdim=True)
    adversarial = noisy.detach() + _MARGIN_STEP_SIZE * sigmas * normalize_lp(noisy.grad, "l2")
    adversarial_losses = F.cross_entropy(batch.forward(adversarial), batch.labels, reduction="none")
    return (losses + weight * (-losses).exp() * (1 - (-adversarial_losses / 2).exp())).mean()


def compute_trades_loss(batch: Batch, sample: PerturbationSampler, weight: float) -> Tensor:
    """Zhang et al. 2019: clean cross-entropy, plus `weight` × KL(clean ‖ adversarial)."""
    clean, adversarial = batch.forward(torch.cat([batch.images, sample()])).chunk(2)
    clean_loss = F.cross_entropy(clean, batch.labels)
    return clean_loss + weight * compute_kl_divergence(clean, adversarial).mean()


def compute_kl_divergence(logits: Tensor, other_logits: Tensor) -> Tensor:
    """KL(softmax(`logits`) ‖ softmax(`other_logits`)) for each image."""
    log_probs = logits.log_softmax(-1)
    return (log_probs.exp() * (log_probs - other_logits.log_softmax(-1))).sum(-1)
