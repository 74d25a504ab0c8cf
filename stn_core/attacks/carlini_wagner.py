"""Carlini and Wagner's ℓ2 attack: minimize ‖δ‖² − c · margin, with c tuned for each image."""

from collections.abc import Iterator

import torch
from torch import Tensor

from stn_core.attacks.lp_norms import (
    broadcast_per_image,
    compute_lp_norm,
    compute_steepest_ascent,
    normalize_lp,
    project_onto_ball,
)
from stn_core.attacks.objective import ValueAndGrad
from stn_core.validation import Norm


def iter_carlini_wagner_steps(
    value_and_grad: ValueAndGrad,
    images: Tensor,
    epsilon: Tensor,
    norm: Norm,
    steps: int,
    *,
    exact: bool,
) -> Iterator[Tensor]:
    """Minimize the perturbation subject to a positive margin.

    The paper finds c by restarts and enforces [0, 1] through tanh. Here each step uses the c that
    zeroes the linearized margin and then clips, which needs no restarts and lets saturated pixels
    move.

    Args:
        value_and_grad: The margin, positive where the attack succeeds, and its gradient.
        images: The unperturbed batch, in [0, 1].
        epsilon: The ball's radius for each image.
        norm: The ball's norm. The step rule is derived for "l2".
        steps: Number of gradient steps.
        exact: Whether the margin is deterministic, so that successful iterates can be trusted.

    Yields:
        After each step, the smallest perturbation so far, scaled to the surface of the ball.
    """
    iterate = best_iterate = images
    best_distance = torch.full_like(epsilon, torch.inf)
    for step in range(steps):
        perturbation, remaining_fraction = iterate - images, 1 - step / steps
        distance = compute_lp_norm(perturbation, norm)
        margin, gradient = value_and_grad(iterate, remaining_fraction)
        if exact:
            is_better = (margin > 0) & (distance < best_distance)
            best_iterate = torch.where(
                broadcast_per_image(is_better, images), iterate, best_iterate
            )
            best_distance = torch.where(is_better, distance, best_distance)
        # Descend on ‖δ‖² by shrinking δ, then ascend until the linearized margin exceeds 0.
        shrunk = images + (1 - 0.3 * remaining_fraction) * perturbation
        direction = compute_steepest_ascent(gradient, shrunk, norm)
        derivative = (gradient * direction).flatten(1).sum(1).clamp_min(1e-12)
        deficit = -(margin + (gradient * (shrunk - iterate)).flatten(1).sum(1))
        max_step_size = (distance + epsilon) * 0.25 * remaining_fraction
        step_size = (deficit / derivative + 0.01 * distance).clamp(-max_step_size, max_step_size)
        iterate = (shrunk + broadcast_per_image(step_size, images) * direction).clamp(0, 1)

        has_succeeded = broadcast_per_image(best_distance <= epsilon, images)
        unit_perturbation = normalize_lp(
            torch.where(has_succeeded, best_iterate, iterate) - images, norm
        )
        scaled = images + broadcast_per_image(epsilon, images) * unit_perturbation
        scaled = project_onto_ball(scaled, images, epsilon, norm)
        if exact and step == steps - 1:
            scaled_fails = broadcast_per_image(value_and_grad(scaled, 0)[0] <= 0, images)
            scaled = torch.where(has_succeeded & scaled_fails, best_iterate, scaled)
        yield scaled
