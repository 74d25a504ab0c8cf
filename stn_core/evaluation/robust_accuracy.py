"""Accuracy under attack across a data set."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stn_core.attacks.attacker import Attacker
from stn_core.attacks.plan import METHODS, AttackPlan
from stn_core.attacks.run import ZeroGradientError
from stn_core.data.base import Dataset, Shape
from stn_core.data.datasets import as_dataset
from stn_core.data.images import to_input_tensor
from stn_core.errors import InputError
from stn_core.evaluation.curves import compute_wilson_interval
from stn_core.models.storage import load_model
from stn_core.sampling.noise import derive_seed
from stn_core.validation import Norm, check_integer_range, resolve_seed

# Images are read in chunks of at least this many values, so that small batches stay full.
_MIN_VALUES_PER_CHUNK = 2**19


@dataclass(frozen=True, repr=False)
class RobustAccuracy:
    """The result of `evaluate_attack`. A stronger attack could only lower its accuracies.

    Attributes:
        epsilon: The attack radii, ascending.
        methods: The attack methods, all of which an image must survive.
        plan: The remaining settings, with the seed that reproduces the result.
        indices: The index of each attacked image in the data set.
        survival_counts: For each image, the number of leading radii in (0, *epsilon) at which the
            prediction stayed correct. An abstention is not correct.
        zero_gradient_count: Images whose gradients were all zero in an attack that they survived.
            They are no evidence of robustness.
        precision: Precision of the base classifier that predicted.
        device: Type of the device that predicted.
    """

    epsilon: tuple[float, ...]
    methods: tuple[str, ...]
    plan: AttackPlan
    indices: NDArray[np.int64]
    survival_counts: NDArray[np.int64]
    zero_gradient_count: int
    precision: str
    device: str

    @property
    def seed(self) -> int:
        """The seed that reproduces the result."""
        return self.plan.seed

    @property
    def clean_accuracy(self) -> float:
        """The fraction of unperturbed images that are predicted correctly."""
        return float((self.survival_counts > 0).mean())

    @property
    def accuracy(self) -> dict[float, float]:
        """For each `epsilon`, the fraction of images that survive every attack up to it."""
        return {
            epsilon: float((self.survival_counts > index).mean())
            for index, epsilon in enumerate(self.epsilon, 1)
        }

    def __repr__(self) -> str:
        plan, image_count = self.plan, len(self.indices)
        noise = f"sigma={plan.sigma:.3g}, samples={plan.samples}, n={plan.n}"
        lines = [
            f"Accuracy on {image_count:,} images under {' and '.join(self.methods)} (norm="
            f"{plan.norm}, steps={plan.steps}, {noise if plan.sigma else 'sigma=0'}, "
            f"seed={plan.seed})",
            "epsilon  accuracy  95% interval",
        ]
        rows = {"clean": self.clean_accuracy} | {f"{e:.4g}": a for e, a in self.accuracy.items()}
        for name, accuracy in rows.items():
            low, high = compute_wilson_interval(accuracy, image_count)
            lines.append(f"{name:>7}  {accuracy:8.1%}  {abs(low):.1%} to {high:.1%}")
        if self.zero_gradient_count:
            lines.append(_describe_zero_gradients(self.zero_gradient_count))
        return "\n".join(lines)


def select_spaced_indices(dataset: Dataset, count: int | None) -> list[int]:
    """Return the indices of `count` evenly spaced images of `dataset`. None selects all."""
    count = min(count or len(dataset), len(dataset))
    return [position * len(dataset) // count for position in range(count)]


def read_labeled_batch(dataset: Dataset, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the images of `dataset` at `indices` as one batch in [0, 1], and their labels."""
    items = [(to_input_tensor(dataset.pixels(i)), int(dataset.labels[i])) for i in indices]
    return torch.stack([image for image, _ in items]), torch.tensor([label for _, label in items])


def evaluate_attack(
    model: nn.Module | str | Path,
    data: Any,
    *,
    sigma: float,
    epsilon: float | Sequence[float],
    norm: Norm = "l2",
    method: str | Sequence[str] = "pgd",
    surrogate: nn.Module | None = None,
    steps: int = 20,
    samples: int = 8,
    n: int = 1000,
    confidence: float = 0.99,
    images: int | None = None,
    shape: Shape | None = None,
    seed: int | None = None,
    device: str | None = None,
    data_dir: Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> RobustAccuracy:
    """Measure accuracy under untargeted attacks. Images are streamed, so memory stays flat.

    An image counts at a radius if it is predicted correctly without an attack and after every
    `method` at every `epsilon` up to that radius. Each prediction uses unseen noise.

    Args:
        model: Any module from a batch in [0, 1] to class scores, or a name for `load_model`.
        data: "mnist", "cifar10", a directory of class directories, a Dataset or a DataLoader.
        sigma: Standard deviation of the Gaussian noise. 0 attacks the base classifier.
        epsilon: One attack radius or several, each above 0.
        norm: "l2" or "linf".
        method: One method of `attack`, or several.
        surrogate: The model that the transfer method optimizes against.
        steps: Gradient steps per attack.
        samples: Noisy copies per step.
        n: Maximum number of votes per prediction.
        confidence: Confidence of each prediction.
        images: Number of evenly spaced images to attack. None attacks all.
        shape: The input shape, to read a directory for a module without a card.
        seed: Seed of all noise. None draws a fresh one, which the result records.
        device: Device name. Defaults to the best available.
        data_dir: Where MNIST and CIFAR-10 are stored.
        progress: Called with the number of finished images and the total.

    Returns:
        The clean accuracy and the accuracy at each `epsilon`, which print as a table.

    Raises:
        InputError: If an argument is invalid, or the model's gradients are zero.
    """
    radii = tuple(np.unique(np.asarray(epsilon, dtype=float)).tolist())
    methods = tuple(dict.fromkeys([method] if isinstance(method, str) else method))
    if not radii or not all(radius > 0 for radius in radii):
        raise InputError(f"epsilon must be one or more radii above 0, got {epsilon}.")
    if not methods:
        raise InputError(f"method must name at least one attack, got {method}.")
    if images is not None:
        check_integer_range("images", images, 1, 10**9)
    settings: dict[str, Any] = {"steps": steps, "samples": samples, "n": n}
    settings |= {"confidence": confidence, "seed": resolve_seed(seed), "method": methods[0]}
    plan = AttackPlan(sigma=sigma, epsilon=radii[-1], norm=norm, **settings)
    plans = [
        replace(plan, method=name, seed=derive_seed(plan.seed, index))
        for index, name in enumerate(methods)
    ]
    if isinstance(model, str | Path):
        model = load_model(model)
    dataset = as_dataset(data, getattr(model, "card", None), shape=shape, data_dir=data_dir)
    indices = select_spaced_indices(dataset, images)
    input_shape = dataset.pixels(0).shape
    attackers = _build_attackers(model, input_shape, plans, surrogate, device)
    chunk_size = max(attackers[0].batch_size, _MIN_VALUES_PER_CHUNK // math.prod(input_shape))

    survival_counts, zero_gradient_count = np.zeros(len(indices), np.int64), 0
    for start in range(0, len(indices), chunk_size):
        rows = slice(start, min(start + chunk_size, len(indices)))
        batch, labels = read_labeled_batch(dataset, indices[rows])
        survival_counts[rows], has_zero_gradients = _attack_chunk(attackers, batch, labels, radii)
        zero_gradient_count += int(has_zero_gradients.sum())
        if 0 < zero_gradient_count == np.count_nonzero(survival_counts):
            raise ZeroGradientError(methods[0])
        if progress:
            progress(rows.stop, len(indices))
    if zero_gradient_count:
        warnings.warn(_describe_zero_gradients(zero_gradient_count), stacklevel=2)
    sampler = attackers[0].predictor.sampler
    return RobustAccuracy(
        epsilon=radii,
        methods=methods,
        plan=plan,
        indices=np.array(indices),
        survival_counts=survival_counts,
        zero_gradient_count=zero_gradient_count,
        precision=sampler.precision,
        device=sampler.device.type,
    )


def _build_attackers(
    model: nn.Module,
    shape: tuple[int, ...],
    plans: Sequence[AttackPlan],
    surrogate: nn.Module | None,
    device: str | None,
) -> list[Attacker]:
    """Pass `surrogate` to the methods that use one, or else to all, which then reject it."""
    uses_surrogate = [METHODS[plan.method].uses_surrogate for plan in plans]
    return [
        Attacker(model, shape, plan, surrogate if uses or not any(uses_surrogate) else None, device)
        for plan, uses in zip(plans, uses_surrogate, strict=True)
    ]


def _attack_chunk(
    attackers: Sequence[Attacker], images: Tensor, labels: Tensor, radii: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Return each image's survival count, and whether every method had only zero gradients."""
    predictor = attackers[0].predictor
    check_integer_range("Each label", int(labels.max()), 0, predictor.sampler.num_classes - 1)
    is_correct = torch.tensor(predictor.predict_labels(images)) == labels
    survival_counts, has_zero_gradients = is_correct.long(), torch.zeros_like(is_correct)
    for radius in radii:
        is_unperturbed = is_correct.clone()
        # An image that is misclassified at one radius is so at all larger ones: skip it there.
        for attacker in attackers:
            if len(rows := is_correct.nonzero()[:, 0]):
                result = attacker.attack_images(images[rows], labels[rows], radius)
                is_correct[rows] = result.labels == labels[rows]
                is_unperturbed[rows] &= result.zero_gradients
        survival_counts += is_correct
        has_zero_gradients |= is_unperturbed
    return survival_counts, has_zero_gradients


def _describe_zero_gradients(image_count: int) -> str:
    return (
        f"The gradients are zero on {image_count:,} of the images, so the accuracy is "
        "overestimated. Add the method spsa, which needs only the scores."
    )
