"""Batched geometry of the ℓ2 and ℓ∞ balls. No function here synchronizes with the device."""

import math

import torch
from torch import Tensor

from stn_core.validation import Norm


def broadcast_per_image(values: Tensor, batch: Tensor) -> Tensor:
    """Return a view of `values`, one per image, that broadcasts against `batch`."""
    return values.view(-1, *[1] * (batch.dim() - 1))


def compute_lp_norm(batch: Tensor, norm: Norm) -> Tensor:
    """Return the `norm` of each element of `batch`, with shape (len(batch),)."""
    norms: Tensor = torch.linalg.vector_norm(batch.flatten(1), 2 if norm == "l2" else math.inf, 1)
    return norms


def normalize_lp(batch: Tensor, norm: Norm) -> Tensor:
    """Return `batch` with each element scaled to unit `norm`. An all-zero element stays zero."""
    return batch / broadcast_per_image(compute_lp_norm(batch, norm).clamp_min(1e-20), batch)


def compute_steepest_ascent(gradient: Tensor, images: Tensor, norm: Norm) -> Tensor:
    """Compute the unit-norm step that maximizes the linearized objective.

    Args:
        gradient: Gradient of the objective at `images`.
        images: Current iterates. Pixels that the step would push out of [0, 1] get a zero step.
        norm: The norm in which the step has length 1.

    Returns:
        One step direction per image.
    """
    is_saturated = ((images <= 0) & (gradient < 0)) | ((images >= 1) & (gradient > 0))
    gradient = gradient.masked_fill(is_saturated, 0)
    return normalize_lp(gradient, norm) if norm == "l2" else gradient.sign()


def project_onto_ball(images: Tensor, center: Tensor, epsilon: Tensor, norm: Norm) -> Tensor:
    """Clip `images` to [0, 1], then shrink their perturbation to the ball around `center`.

    Args:
        images: The batch to project.
        center: The unperturbed batch, in [0, 1].
        epsilon: The ball's radius for each image.
        norm: The ball's norm.

    Returns:
        A batch in [0, 1] whose distance from `center` is at most `epsilon`, also after rounding.
    """
    perturbation = images.clamp(0, 1) - center
    # Reduce `epsilon` by 1e-5 (relative), so that float32 rounding keeps the norm ≤ `epsilon`.
    radius = broadcast_per_image((epsilon * (1 - 1e-5) - 1e-7).clamp_min(0), perturbation)
    if norm == "linf":
        return (center + perturbation.clamp(-radius, radius)).clamp(0, 1)
    distance = broadcast_per_image(compute_lp_norm(perturbation, norm), perturbation)
    scale = (radius / distance.clamp_min(1e-20)).clamp_max(1)
    return (center + perturbation * scale).clamp(0, 1)
