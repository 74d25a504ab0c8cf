"""Attacks by hand: encode a painted perturbation, and predict its effect on fresh noise."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stn_core.attacks.comparison import DefenseComparison, Outcome, classify_outcome
from stn_core.attacks.defenses import Defense
from stn_core.attacks.plan import AttackPlan
from stn_core.attacks.predictor import ABSTAIN
from stn_core.errors import InputError
from stn_core.validation import resolve_seed

# Values in [−1, 1] travel as little-endian int16. A perturbation that is spread over a large
# image is far below one 8-bit level per pixel.
FIXED_POINT_SCALE = 32767


def encode_fixed_point(values: Tensor) -> str:
    """Encode a CHW tensor with values in [−1, 1] as base64 of 16-bit fixed-point numbers."""
    integers = (values * FIXED_POINT_SCALE).round().numpy().astype("<i2")
    return base64.b64encode(integers.tobytes()).decode()


def apply_encoded_perturbation(x: Tensor, encoded: object) -> Tensor:
    """Add a perturbation from an untrusted client to `x`.

    Args:
        x: The unperturbed image.
        encoded: The output of `encode_fixed_point` for a tensor of the shape of `x`.

    Returns:
        The perturbed image, clipped to [0, 1].
    """
    try:
        integers = np.frombuffer(base64.b64decode(str(encoded), validate=True), "<i2")
        perturbation = integers.reshape(tuple(x.shape)).astype(np.float32) / FIXED_POINT_SCALE
    except ValueError:
        raise InputError(
            f"Expected an edit of {x.numel():,} base64-encoded 16-bit values, got "
            f"{len(str(encoded)):,} characters. Reload the page."
        ) from None
    return (x + torch.from_numpy(perturbation)).clamp(0, 1)


@dataclass(frozen=True)
class EditPrediction:
    """One defense's prediction for an edited image.

    Attributes:
        defense: The defense.
        original_label: Its label for the unperturbed image. None is an abstention.
        label: Its label for the edited image. None is an abstention.
        counts: The votes for each class; all 0 for a defense without noise.
    """

    defense: Defense
    original_label: int | None
    label: int | None
    counts: list[int]

    @property
    def outcome(self) -> Outcome | None:
        """What the edit did to the label, or None if there was no label to change."""
        if self.original_label is None:
            return None
        return classify_outcome(self.label, self.original_label, None)


def predict_edit(
    comparison: DefenseComparison,
    image: Tensor,
    original_labels: Mapping[Defense, int | None],
    plan: AttackPlan,
) -> list[EditPrediction]:
    """Predict an edited image under each defense, and record the results in `comparison`.

    The noise is always fresh, whatever the seed of `plan`, because the edit may depend on earlier
    predictions.

    Args:
        comparison: The attacks on the unperturbed image.
        image: The edited image.
        original_labels: The defenses, each with its label for the unperturbed image.
        plan: Provides the maximum number of votes and the confidence.

    Returns:
        One prediction per defense, in order.
    """
    predictions = []
    for defense, original_label in original_labels.items():
        predictor = comparison.build_predictor(defense, replace(plan, seed=resolve_seed(None)))
        [prediction], [counts] = predictor.predict_with_counts(image[None])
        label = None if prediction == ABSTAIN else prediction
        comparison.record_prediction(defense, image, label)
        predictions.append(EditPrediction(defense, original_label, label, counts.tolist()))
    return predictions
