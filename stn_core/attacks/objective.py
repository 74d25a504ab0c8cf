"""Attack objective: the log-probability margin of the mean softmax over noise draws."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stn_core.errors import InputError
from stn_core.models.inference import Forward
from stn_core.sampling.noise import sample_noise_like

# Maps a batch and the fraction of steps that remain to a value and a gradient for each image.
ValueAndGrad = Callable[[Tensor, float], tuple[Tensor, Tensor]]

NO_GRADIENTS_MESSAGE = (
    "Expected a model with gradients, but its scores do not depend differentiably on its input. "
    "Use the method spsa, which needs only the scores."
)
SPSA_DIRECTION_COUNT = 64
_SPSA_STEP_SIZE = 0.05
# Averaging over noise compresses the log-probabilities, so a lower temperature suffices.
_INITIAL_TEMPERATURE, _MAX_SMOOTHED_TEMPERATURE = 3.0, 0.5
_JITTER_SCALE, _JITTER_FREE_FRACTION = 0.5, 0.3


def make_value_and_grad(function: Forward) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Differentiate a batched function with respect to its input.

    Args:
        function: Maps a batch to one value per image.

    Returns:
        A function from a batch to the values and their gradients. It works under
        `torch.no_grad()` and does not synchronize with the device.
    """

    @torch.enable_grad()
    def compute_value_and_grad(images: Tensor) -> tuple[Tensor, Tensor]:
        images = images.detach().requires_grad_()
        values = function(images)
        if not values.requires_grad:
            raise InputError(NO_GRADIENTS_MESSAGE)
        return values.detach(), torch.autograd.grad(values.sum(), images)[0]

    return compute_value_and_grad


@dataclass(frozen=True)
class Objective:
    """The log-probability margin, which is positive where the attack succeeds.

    Attributes:
        forward: Maps a batch to logits or probabilities.
        classes: The true label of each image, or its target class if `targeted`.
        targeted: Whether the attack must reach `classes` instead of leaving them.
        sigma: Standard deviation of the noise. 0 attacks the base classifier.
        samples: Noisy copies in the mean softmax (Salman et al. 2019).
        generator: Source of all noise, on the images' device.
    """

    forward: Forward
    classes: Tensor
    targeted: bool
    sigma: float
    samples: int
    generator: torch.Generator

    def compute_gradient(self, images: Tensor, remaining_fraction: float) -> tuple[Tensor, Tensor]:
        """Return the margin and its gradient by backpropagation. This is a `ValueAndGrad`."""
        value_and_grad = make_value_and_grad(
            lambda batch: self._compute_mean_margin(batch, remaining_fraction)
        )
        margin, gradient = value_and_grad(images)
        if self.sigma or remaining_fraction <= _JITTER_FREE_FRACTION:
            return margin, gradient
        # Adversarial training makes a network locally flat up to a threshold, which masks the
        # gradient at the image (Athalye et al. 2018) but not at a noisy copy.
        jitter_std = _JITTER_SCALE * (remaining_fraction - _JITTER_FREE_FRACTION)
        jitter = jitter_std * sample_noise_like(images, "gaussian", self.generator)
        return margin, (gradient + value_and_grad(images + jitter)[1]) / 2

    def estimate_gradient(self, images: Tensor, remaining_fraction: float) -> tuple[Tensor, Tensor]:
        """Return the margin and its SPSA gradient (Uesato et al. 2018). A `ValueAndGrad`."""
        copies = images.repeat_interleave(SPSA_DIRECTION_COUNT, 0)
        directions = sample_noise_like(copies, "gaussian", self.generator).sign()
        # Both sides of a finite difference share their noise, which therefore cancels.
        copies = self._add_noise(copies)
        upper, lower = (
            self._compute_margin(self._compute_log_probabilities(copies + step * directions), 0)
            for step in (_SPSA_STEP_SIZE, -_SPSA_STEP_SIZE)
        )
        estimates = directions.flatten(1) * (upper - lower)[:, None]
        gradient = estimates.unflatten(0, (len(images), -1)).mean(1).view(images.shape)
        return self._compute_mean_margin(images, 0), gradient

    def _compute_mean_margin(self, images: Tensor, remaining_fraction: float) -> Tensor:
        copies = self._add_noise(images.repeat_interleave(self.samples if self.sigma else 1, 0))
        log_p = self._compute_log_probabilities(copies).unflatten(0, (len(images), -1))
        max_temperature = _MAX_SMOOTHED_TEMPERATURE if self.sigma else _INITIAL_TEMPERATURE
        temperature = min(_INITIAL_TEMPERATURE * remaining_fraction, max_temperature)
        return self._compute_margin(log_p.logsumexp(1), temperature)

    def _add_noise(self, images: Tensor) -> Tensor:
        if not self.sigma:
            return images
        return images + self.sigma * sample_noise_like(images, "gaussian", self.generator)

    def _compute_log_probabilities(self, images: Tensor) -> Tensor:
        scores = self.forward(images).float()
        values = scores.detach()
        are_probabilities = (values.amin() >= 0) & ((values.sum(1) - 1).abs().amax() < 1e-3)
        # A Python branch on `are_probabilities` would synchronize with the device at every step.
        return torch.where(are_probabilities, scores.clamp_min(1e-30).log(), scores.log_softmax(1))

    def _compute_margin(self, log_p: Tensor, temperature: float) -> Tensor:
        """With `temperature` > 0 the gradient covers all other classes, not only the runner-up.

        The runner-up's decision boundary need not be the nearest one.
        """
        classes = self.classes.repeat_interleave(len(log_p) // len(self.classes))[:, None]
        class_log_p = log_p.gather(1, classes)[:, 0]
        other_log_p = log_p.scatter(1, classes, -torch.inf)
        runner_up = other_log_p.amax(1)
        if temperature:
            soft_maximum = temperature * (other_log_p / temperature).logsumexp(1)
            runner_up = runner_up.detach() + soft_maximum - soft_maximum.detach()
        return class_log_p - runner_up if self.targeted else runner_up - class_log_p
