"""The public attack functions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from stn_core.attacks.attacker import Attacker, StepCallback
from stn_core.attacks.lp_norms import compute_lp_norm
from stn_core.attacks.plan import METHODS, AttackPlan
from stn_core.attacks.predictor import ABSTAIN
from stn_core.errors import InputError
from stn_core.smoothing import validate_image
from stn_core.validation import check_integer_range, resolve_seed


class ZeroGradientError(InputError):
    """Every gradient of an attack was zero, so its failure says nothing about robustness."""

    def __init__(self, method: str) -> None:
        advice = (
            "A model that rounds or thresholds its input does this. Use the method spsa, which "
            "needs only the scores."
            if METHODS[method].uses_gradients
            else "The model's scores are constant near the image. Use the method transfer."
        )
        super().__init__(
            f"The gradients are zero, so the method {method} could not perturb the image, and "
            f"shows nothing about robustness. {advice}"
        )


@dataclass(frozen=True)
class Attack:
    """The result of attacking one image.

    Attributes:
        image: The perturbed image, float32 in [0, 1].
        distance: Its distance from the original, in the attack's norm.
        success: Whether `label` is the target, or without a target any other than the original.
        label: The classifier's label for `image`. None is an abstention, which is no success.
        precision: Precision of the base classifier that predicted `label`.
        seed: The seed that reproduces the attack.
        zero_gradients: Whether the attack failed with every gradient zero. Such a failure is no
            evidence of robustness: use the method spsa.
    """

    image: Tensor = field(repr=False)
    distance: float
    success: bool
    label: int | None
    precision: str
    seed: int
    zero_gradients: bool = False


def attack(
    model: nn.Module, x: Tensor, label: int, *, target: int | None = None, **options: Any
) -> Attack:
    """Perturb one image so that the classifier no longer predicts `label`, or predicts `target`.

    Args:
        model: The base classifier, from a batch in [0, 1] to class scores.
        x: One image in [0, 1].
        label: The class to move away from.
        target: The class to reach. None accepts any class but `label`.
        **options: The options of `attack_batch`. `sigma` is required.

    Returns:
        The result, with the guarantees of `attack_batch`.
    """
    targets = None if target is None else [target]
    return attack_batch(model, [x], [label], targets=targets, **options)[0]


def attack_batch(
    model: nn.Module,
    images: Tensor | Sequence[Tensor],
    labels: Tensor | Sequence[int],
    *,
    targets: Tensor | Sequence[int] | None = None,
    surrogate: nn.Module | None = None,
    seed: int | None = None,
    device: str | None = None,
    on_step: StepCallback | None = None,
    **settings: Any,
) -> list[Attack]:
    """Attack many images at once.

    Args:
        model: The base classifier, from a batch in [0, 1] to class scores.
        images: Images of one shape, in [0, 1].
        labels: The class to move away from, for each image.
        targets: The class to reach, for each image. None accepts any other class.
        surrogate: The model that the transfer method optimizes against.
        seed: Seed of all noise. None draws a fresh one, which the results record.
        device: Device name. Defaults to the best available.
        on_step: Called after each gradient step with its number and the current images.
        **settings: The fields of `AttackPlan`. `sigma` is required.

    Returns:
        One result per image, within `epsilon` of it and within [0, 1]. Each success is false with
        probability at most 1 − `confidence`.

    Raises:
        InputError: If an argument is invalid, or the gradients of every image are zero.
    """
    plan = AttackPlan(seed=resolve_seed(seed), **settings)
    inputs = [validate_image(image) for image in images]
    classes = list(map(int, labels if targets is None else targets))
    if not len(inputs) == len(labels) == len(classes) > 0:
        raise InputError(
            f"Expected at least one image and one label per image, got {len(inputs)} images and "
            f"{len(labels)} labels{'' if targets is None else f', {len(classes)} targets'}."
        )
    if len(shapes := {tuple(image.shape) for image in inputs}) > 1:
        raise InputError(f"images must have one shape, got {sorted(shapes)}.")
    attacker = Attacker(model, shapes.pop(), plan, surrogate, device)
    sampler = attacker.predictor.sampler
    for name, values in (("label", map(int, labels)), ("target", classes)):
        for value in values:
            check_integer_range(name, value, 0, sampler.num_classes - 1)
    batch = torch.stack(inputs).cpu()
    result = attacker.attack_images(
        batch, torch.tensor(classes), plan.epsilon, targeted=targets is not None, on_step=on_step
    )
    if result.zero_gradients.all():
        raise ZeroGradientError(plan.method)
    distances = compute_lp_norm(result.images - batch, plan.norm).tolist()
    return [
        Attack(
            image=result.images[index],
            distance=distances[index],
            success=bool(result.success[index]),
            label=None if label == ABSTAIN else label,
            precision=sampler.precision,
            seed=plan.seed,
            zero_gradients=bool(result.zero_gradients[index]),
        )
        for index, label in enumerate(result.labels.tolist())
    ]
