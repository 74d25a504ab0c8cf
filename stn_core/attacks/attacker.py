"""Run attacks on batches of one model, reusing its gradient function and its predictor."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from stn_core.attacks.carlini_wagner import iter_carlini_wagner_steps
from stn_core.attacks.minimum_perturbation import find_minimum_perturbation
from stn_core.attacks.objective import NO_GRADIENTS_MESSAGE, SPSA_DIRECTION_COUNT, Objective
from stn_core.attacks.pgd import iter_pgd_steps
from stn_core.attacks.plan import METHODS, AttackPlan
from stn_core.attacks.predictor import ABSTAIN, build_predictor
from stn_core.errors import InputError
from stn_core.models.card import is_high_resolution
from stn_core.models.inference import copy_for_inference
from stn_core.sampling.devices import has_fast_bfloat16
from stn_core.sampling.engines import build_torch_forward
from stn_core.sampling.noise import derive_seed
from stn_core.sampling.workers import iter_serialized, run_on_device_thread
from stn_core.validation import Precision

Result = TypeVar("Result")
# Called after each gradient step with the step number, from 1, and the iterates on the CPU.
StepCallback = Callable[[int, Tensor], None]

OPTIMIZERS: dict[str, Callable[..., Iterator[Tensor]]] = {
    "pgd": iter_pgd_steps,
    "carlini_wagner": iter_carlini_wagner_steps,
}

_MIN_COARSE_VOTES = 150
_CPU_VALUES_PER_BATCH = 2**19
# Backpropagation through ResNet-110 stores about 4 kB of activations per input value.
_CUDA_BYTES_PER_VALUE = 6144


class BatchResult(NamedTuple):
    """Attacked images with their labels (or `ABSTAIN`) and two masks, all on the CPU."""

    images: Tensor
    labels: Tensor
    success: Tensor
    zero_gradients: Tensor


class Attacker:
    """Attacks one model. The model is not modified.

    Args:
        model: The base classifier.
        shape: Shape of one input.
        plan: The attack's settings.
        surrogate: The model to optimize against, for methods that use one.
        device: Device name. Defaults to the best available.
    """

    def __init__(
        self,
        model: nn.Module,
        shape: tuple[int, ...],
        plan: AttackPlan,
        surrogate: nn.Module | None = None,
        device: str | None = None,
    ) -> None:
        self.plan, self._method = plan, METHODS[plan.method]
        if self._method.uses_surrogate != (surrogate is not None):
            expected = "a surrogate model" if surrogate is None else "no surrogate"
            given = "none" if surrogate is None else "one"
            raise InputError(f"The method {plan.method} expects {expected}, got {given}.")
        self.predictor = build_predictor(model, shape, plan, device)
        self._device = self.predictor.sampler.device
        num_classes = self.predictor.sampler.num_classes
        source = model if surrogate is None else surrogate
        if self._method.uses_gradients and not getattr(source, "has_gradients", True):
            raise InputError(NO_GRADIENTS_MESSAGE)
        precision = self._choose_precision(source)
        self._forward, source_num_classes = self._run_on_device(
            lambda: build_torch_forward(copy_for_inference(source), shape, precision, self._device)
        )
        if source_num_classes != num_classes:
            raise InputError(
                f"surrogate must have the model's {num_classes} classes, got {source_num_classes}."
            )
        self._sigma = plan.sigma if surrogate is None else 0
        self._generator = self._run_on_device(
            lambda: torch.Generator(self._device).manual_seed(derive_seed(plan.seed, 0, 1))
        )
        self.batch_size = self._choose_batch_size(shape)

    def attack_images(
        self,
        images: Tensor,
        classes: Tensor,
        epsilon: Tensor | float | None,
        *,
        targeted: bool = False,
        on_step: StepCallback | None = None,
    ) -> BatchResult:
        """Attack `images` in batches of `batch_size`, and predict the results on unseen noise.

        Args:
            images: At least one image, in [0, 1], on the CPU.
            classes: The label to leave for each image, or the one to reach if `targeted`.
            epsilon: Maximum perturbation norm, for all images or for each. None searches for
                the smallest perturbation, and requires that `plan.epsilon` is None too.
            targeted: See `classes`.
            on_step: Called after each gradient step.

        Returns:
            The results, in the order of `images`. An abstention is not a success.
        """
        results = []
        for start in range(0, len(images), self.batch_size):
            rows, radii = slice(start, start + self.batch_size), None
            if epsilon is not None:
                radii = torch.as_tensor(epsilon, dtype=torch.float32).expand(len(images))[rows]
            results.append(
                self._attack_batch(images[rows], classes[rows], radii, targeted, on_step)
            )
        return BatchResult(*(torch.cat(parts) for parts in zip(*results, strict=True)))

    def _attack_batch(
        self,
        images: Tensor,
        classes: Tensor,
        epsilon: Tensor | None,
        targeted: bool,
        on_step: StepCallback | None,
    ) -> BatchResult:
        norm, has_gradient = self.plan.norm, torch.zeros(len(images), dtype=torch.bool)

        def run_attack(radii: Tensor) -> Tensor:
            iterates = self._iter_iterates(images, classes, radii, targeted, has_gradient)
            for step, iterate in enumerate(iter_serialized(self._iter_on_device(iterates)), 1):
                if on_step:
                    on_step(step, self._run_on_device(iterate.cpu))
            return self._run_on_device(iterate.cpu)

        def is_success(labels: Tensor) -> Tensor:
            return labels == classes if targeted else (labels != classes) & (labels != ABSTAIN)

        def predict_outcomes(batch: Tensor, is_coarse: bool) -> tuple[Tensor, Tensor]:
            max_votes = max(_MIN_COARSE_VOTES, self.plan.n // 40) if is_coarse else None
            labels = torch.tensor(self.predictor.predict_labels(batch, max_votes))
            return labels, is_success(labels)

        if epsilon is None:
            initial_epsilon = 0.05 * math.sqrt(images[0].numel()) if norm == "l2" else 0.1
            attacked, labels = find_minimum_perturbation(
                images, norm, initial_epsilon, run_attack, predict_outcomes
            )
        else:
            attacked = run_attack(epsilon)
            labels, _ = predict_outcomes(attacked, False)
        success = is_success(labels)
        return BatchResult(attacked.contiguous(), labels, success, ~has_gradient & ~success)

    def _iter_iterates(
        self, images: Tensor, classes: Tensor, epsilon: Tensor, targeted: bool, has_gradient: Tensor
    ) -> Iterator[Tensor]:
        """Copy CPU tensors to the device and optimize there, with no synchronization in a step.

        At the end, set `has_gradient` for each image that had a nonzero gradient.
        """
        plan = self.plan
        images, classes, epsilon = (each.to(self._device) for each in (images, classes, epsilon))
        objective = Objective(
            self._compute_scores, classes, targeted, self._sigma, plan.samples, self._generator
        )
        is_nonzero = torch.zeros_like(classes, dtype=torch.bool)

        def compute_gradient(batch: Tensor, remaining_fraction: float) -> tuple[Tensor, Tensor]:
            if self._method.uses_gradients:
                margin, gradient = objective.compute_gradient(batch, remaining_fraction)
            else:
                margin, gradient = objective.estimate_gradient(batch, remaining_fraction)
            gradient = gradient.nan_to_num(0, 0, 0)
            is_nonzero.logical_or_(gradient.flatten(1).ne(0).any(1))
            return margin, gradient

        yield from OPTIMIZERS[self._method.optimizer](
            compute_gradient, images, epsilon, plan.norm, plan.steps, exact=not self._sigma
        )
        has_gradient.logical_or_(is_nonzero.cpu())

    def _compute_scores(self, batch: Tensor) -> Tensor:
        """Run the model, with a single small image duplicated so that a seed is reproducible.

        torch convolves such an image with MKL, whose threads round differently from run to run.
        """
        if batch.is_cpu and len(batch) == 1 and not is_high_resolution(batch.shape):
            return self._forward(torch.cat([batch, batch.detach()]))[:1]
        return self._forward(batch)

    def _iter_on_device(self, iterates: Iterator[Tensor]) -> Iterator[Tensor]:
        while (iterate := self._run_on_device(lambda: next(iterates, None))) is not None:
            yield iterate

    def _run_on_device(self, function: Callable[[], Result]) -> Result:
        return run_on_device_thread(self._device, torch.no_grad()(function))

    def _choose_precision(self, model: nn.Module) -> Precision:
        """Gradients only give a direction, so bfloat16 suffices where the model tolerates it."""
        tolerates_rounding = set(getattr(model, "preferred_precisions", ())) - {"float32"}
        if tolerates_rounding and self.plan.sigma and has_fast_bfloat16(self._device):
            return "bfloat16"
        return "tf32" if self._device.type == "cuda" else "float32"

    def _choose_batch_size(self, shape: tuple[int, ...]) -> int:
        max_values = _CPU_VALUES_PER_BATCH
        if self._device.type == "cuda":
            memory_bytes = torch.cuda.get_device_properties(self._device).total_memory
            max_values = memory_bytes // _CUDA_BYTES_PER_VALUE
        copy_count = self.plan.samples if self._sigma else 1
        if not self._method.uses_gradients:
            copy_count = SPSA_DIRECTION_COUNT
        return max(1, max_values // (copy_count * math.prod(shape)))
