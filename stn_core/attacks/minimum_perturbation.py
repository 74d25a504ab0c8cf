"""Search for the smallest perturbation that the predictor confirms as adversarial."""

from collections.abc import Callable

import torch
from torch import Tensor

from stn_core.attacks.lp_norms import broadcast_per_image, compute_lp_norm, normalize_lp
from stn_core.validation import Norm

ROUND_COUNT = 3
_BISECTION_COUNT = 7
PREDICTION_COUNT = 1 + ROUND_COUNT * (1 + _BISECTION_COUNT)


def find_minimum_perturbation(
    images: Tensor,
    norm: Norm,
    initial_epsilon: float,
    run_attack: Callable[[Tensor], Tensor],
    predict_outcomes: Callable[[Tensor, bool], tuple[Tensor, Tensor]],
) -> tuple[Tensor, Tensor]:
    """Attack at the best distance so far, bisect along the resulting perturbation, and repeat.

    Args:
        images: The unperturbed batch.
        norm: The norm to minimize.
        initial_epsilon: The first round's radius. It triples while no attack succeeds.
        run_attack: Maps a radius for each image to the attacked batch.
        predict_outcomes: Maps a batch to its labels and a success mask. It is called
            `PREDICTION_COUNT` times. Its second argument is true where a prediction only serves
            to choose the next radius, so that it may abstain after fewer votes.

    Returns:
        The nearest adversarial example for each image, or the image itself if none was found,
        and the label predicted for it.
    """
    best_labels, is_adversarial = predict_outcomes(images, False)
    best_images, best_distance = images, torch.where(is_adversarial, 0.0, torch.inf)
    epsilon = torch.full_like(best_distance, initial_epsilon)
    for round_index in range(ROUND_COUNT):
        direction = normalize_lp(run_attack(epsilon) - images, norm)
        low = torch.zeros_like(epsilon)
        high = torch.where(best_distance.isinf(), 2 * epsilon, epsilon)
        for bisection in range(1 + _BISECTION_COUNT):
            scale = (low + high) / 2 if bisection else high
            candidates = (images + broadcast_per_image(scale, images) * direction).clamp(0, 1)
            labels, is_adversarial = predict_outcomes(candidates, round_index < ROUND_COUNT - 1)
            distance = compute_lp_norm(candidates - images, norm)
            is_better = is_adversarial & (distance < best_distance)
            best_images = torch.where(
                broadcast_per_image(is_better, images), candidates, best_images
            )
            best_labels = torch.where(is_better, labels, best_labels)
            best_distance = torch.where(is_better, distance, best_distance)
            if bisection:
                low = torch.where(is_adversarial, low, scale)
                high = torch.where(is_adversarial, scale, high)
        epsilon = torch.where(best_distance.isinf(), 3 * epsilon, best_distance)
    return best_images, best_labels
