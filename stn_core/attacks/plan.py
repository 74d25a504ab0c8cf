"""The attack methods and the settings of an attack. This module does not import torch."""

import math
from dataclasses import dataclass, field
from typing import get_args

from stn_core.errors import InputError, check_choice
from stn_core.validation import (
    Norm,
    check_integer_range,
    check_settings,
    resolve_seed,
)


@dataclass(frozen=True, kw_only=True)
class AttackMethod:
    """What the library, the command and the app need to know about a method.

    Attributes:
        title: Short display name.
        description: One sentence for help texts.
        optimizer: A key of `attacker.OPTIMIZERS`.
        norms: The supported norms.
        uses_gradients: Whether it backpropagates. If not, it estimates gradients by SPSA.
        uses_surrogate: Whether it optimizes against a surrogate instead of the model.
    """

    title: str
    description: str
    optimizer: str = "pgd"
    norms: tuple[Norm, ...] = get_args(Norm)
    uses_gradients: bool = True
    uses_surrogate: bool = False


METHODS = {
    "pgd": AttackMethod(title="PGD", description="follows the model's gradients."),
    "cw": AttackMethod(
        title="C-W",
        description="(Carlini-Wagner, ℓ2 only) follows the gradients and shrinks the result.",
        optimizer="carlini_wagner",
        norms=("l2",),
    ),
    "spsa": AttackMethod(
        title="SPSA", description="uses only the model's scores.", uses_gradients=False
    ),
    "transfer": AttackMethod(
        title="Transfer",
        description="follows the gradients of a surrogate model.",
        uses_surrogate=True,
    ),
}


@dataclass(frozen=True, kw_only=True)
class AttackPlan:
    """Validated settings of an attack.

    Attributes:
        sigma: Standard deviation of the smoothing noise. 0 attacks the base classifier.
        epsilon: Maximum norm of the perturbation. None searches for the smallest that succeeds.
        norm: "l2" or "linf".
        method: A key of `METHODS`.
        steps: Number of gradient steps.
        samples: Noisy copies per gradient step.
        n: Maximum number of votes per prediction.
        confidence: Minimum probability that a reported label is the smoothed classifier's.
        seed: Seed of all noise. Defaults to a fresh one.
    """

    sigma: float
    epsilon: float | None = None
    norm: Norm = "l2"
    method: str = "pgd"
    steps: int = 40
    samples: int = 16
    n: int = 30_000
    confidence: float = 0.99
    seed: int = field(default_factory=lambda: resolve_seed(None))

    def __post_init__(self) -> None:
        check_settings(self.sigma or 1, "gaussian", self.n, self.confidence, self.seed)
        check_choice("norm", self.norm, get_args(Norm))
        check_choice("method", self.method, METHODS)
        if not 0 <= (self.epsilon or 0) < math.inf:
            raise InputError(f"epsilon must be a finite number of 0 or more, got {self.epsilon}.")
        check_integer_range("steps", self.steps, 1, 100_000)
        check_integer_range("samples", self.samples, 1, 10_000)
        if self.norm not in (norms := METHODS[self.method].norms):
            raise InputError(
                f"norm must be {' or '.join(norms)} for the method {self.method}, got {self.norm}. "
                "The method pgd supports every norm."
            )
        if self.norm == "linf" and (self.epsilon or 0) > 1:
            raise InputError(
                f"epsilon must be at most 1 in ℓ∞, for pixels in [0, 1], got {self.epsilon:g}. "
                f"Did you mean {self.epsilon:g}/255?"
            )
