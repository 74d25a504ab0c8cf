"""Projected gradient ascent (Madry et al. 2018), with momentum and a decaying step size."""

from collections.abc import Iterator

import torch
from torch import Tensor

from stn_core.attacks.lp_norms import (
    broadcast_per_image,
    compute_steepest_ascent,
    normalize_lp,
    project_onto_ball,
)
from stn_core.attacks.objective import ValueAndGrad
from stn_core.validation import Norm

_MOMENTUM = 0.5


def iter_pgd_steps(
    value_and_grad: ValueAndGrad,
    images: Tensor,
    epsilon: Tensor,
    norm: Norm,
    steps: int,
    *,
    exact: bool,
    start: Tensor | None = None,
) -> Iterator[Tensor]:
    """Maximize an objective within the `epsilon`-ball, without synchronizing with the device.

    Args:
        value_and_grad: The objective and its gradient.
        images: The unperturbed batch, in [0, 1].
        epsilon: The ball's radius for each image.
        norm: The ball's norm.
        steps: Number of gradient steps.
        exact: Whether the objective's values are deterministic. If so, the last iterate is
            replaced by the best one.
        start: Initial iterate. Defaults to `images`.

    Yields:
        The iterate after each step, within the ball and within [0, 1].
    """
    iterate = images if start is None else project_onto_ball(start, images, epsilon, norm)
    best_iterate, best_values = iterate, torch.full_like(epsilon, -torch.inf)
    velocity = torch.zeros_like(images)
    for step in range(steps):
        remaining_fraction = 1 - step / steps
        values, gradient = value_and_grad(iterate, remaining_fraction)
        if exact:
            is_better = broadcast_per_image(values > best_values, iterate)
            best_iterate = torch.where(is_better, iterate, best_iterate)
            best_values = torch.maximum(values, best_values)
        velocity = _MOMENTUM * velocity + normalize_lp(gradient, "l2")
        # The step sizes sum to at least 2 * epsilon, the ball's diameter.
        step_size = epsilon * max(0.5, 4 / steps) * remaining_fraction
        direction = compute_steepest_ascent(velocity, iterate, norm)
        iterate = iterate + broadcast_per_image(step_size, iterate) * direction
        iterate = project_onto_ball(iterate, images, epsilon, norm)
        if exact and step == steps - 1:
            is_better = broadcast_per_image(value_and_grad(iterate, 0)[0] > best_values, iterate)
            iterate = torch.where(is_better, iterate, best_iterate)
        yield iterate
