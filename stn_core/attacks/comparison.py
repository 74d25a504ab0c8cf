"""Attack one image under several defenses, and track the nearest successes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Literal, get_args

from torch import Tensor, nn

from stn_core.attacks.attacker import StepCallback
from stn_core.attacks.defenses import Defense
from stn_core.attacks.lp_norms import compute_lp_norm
from stn_core.attacks.minimum_perturbation import PREDICTION_COUNT, ROUND_COUNT
from stn_core.attacks.plan import AttackPlan
from stn_core.attacks.predictor import ABSTAIN, SmoothedPredictor, build_predictor
from stn_core.attacks.run import Attack, attack
from stn_core.data.images import quantize_to_8_bits
from stn_core.errors import InputError
from stn_core.sampling.noise import derive_seed
from stn_core.validation import Norm

Outcome = Literal["fooled", "off_target", "abstains", "not_fooled"]
SkipReason = Literal["abstains_already", "target_already", "error"]
# With fewer votes, even a unanimous prediction of the search abstains or nearly does.
_MIN_SEARCH_VOTES = 30


def classify_outcome(label: int | None, original_label: int, target: int | None) -> Outcome:
    """Classify the prediction `label` (None: an abstention) for a perturbed image."""
    if label is None:
        return "abstains"
    if label == original_label:
        return "not_fooled"
    return "fooled" if target in (None, label) else "off_target"


def limit_search_plan(plan: AttackPlan, max_votes: int, max_steps: int) -> AttackPlan | None:
    """Derive the plan of a minimum-perturbation search whose totals keep to a server's limits.

    Args:
        plan: The plan of a fixed-epsilon attack.
        max_votes: Maximum number of votes in the whole search.
        max_steps: Maximum number of gradient steps in the whole search.

    Returns:
        The plan, or None if the limits are too low for a search.
    """
    n = min(plan.n, max_votes // PREDICTION_COUNT) if plan.sigma else plan.n
    steps = min(plan.steps, max_steps // ROUND_COUNT)
    if steps < 1 or (plan.sigma and n < _MIN_SEARCH_VOTES):
        return None
    return replace(plan, epsilon=None, n=n, steps=steps)


@dataclass(frozen=True)
class DefenseResult:
    """One attack on one defense.

    Attributes:
        defense: The attacked defense.
        original_label: Its label for the unperturbed image.
        target: The class that the attack aimed for, if any.
        attack: The attack's result.
        rounded_label: For a success, the label after rounding to 8 bits (None: an abstention).
    """

    defense: Defense
    original_label: int
    target: int | None
    attack: Attack
    rounded_label: int | None = None

    @property
    def outcome(self) -> Outcome:
        """What the attack did to the label."""
        return classify_outcome(self.attack.label, self.original_label, self.target)


@dataclass(frozen=True)
class SkippedDefense:
    """A defense that could not be attacked. `message` is set if the `reason` is an error."""

    defense: Defense
    reason: SkipReason
    message: str = ""


class DefenseComparison:
    """Attacks on one image. It records the smallest distance for each defense, norm and label.

    Args:
        x: The unperturbed image.
        load_model: Maps a `Defense.model` or a surrogate's name to the model.
        device: Device name. Defaults to the best available.
    """

    def __init__(
        self, x: Tensor, load_model: Callable[[str], nn.Module], device: str | None = None
    ) -> None:
        self.x, self._load_model, self._device = x, load_model, device
        self._distances: dict[tuple[Defense, Norm], dict[int, float]] = {}

    def build_predictor(self, defense: Defense, plan: AttackPlan) -> SmoothedPredictor:
        """Build a predictor for single predictions of `defense`, with `plan`'s votes and seed."""
        plan = replace(plan, sigma=defense.sigma, epsilon=0)
        model = self._load_model(defense.model)
        return build_predictor(model, tuple(self.x.shape), plan, self._device)

    def attack_defense(
        self,
        defense: Defense,
        original_label: int | None,
        plan: AttackPlan,
        *,
        target: int | None = None,
        surrogate: str | None = None,
        on_step: StepCallback | None = None,
    ) -> DefenseResult | SkippedDefense:
        """Attack `defense`, and test whether a success survives rounding to 8 bits.

        Args:
            defense: The defense, whose `sigma` replaces the plan's.
            original_label: Its label for the unperturbed image. None is an abstention.
            plan: The attack's settings.
            target: The class to reach. None accepts any other class.
            surrogate: Name of the surrogate model, for methods that use one.
            on_step: Called after each gradient step.

        Returns:
            The result, or the reason why there is none.
        """
        if original_label is None:
            return SkippedDefense(defense, "abstains_already")
        if original_label == target:
            return SkippedDefense(defense, "target_already")
        try:
            result = attack(
                self._load_model(defense.model),
                self.x,
                original_label,
                target=target,
                surrogate=self._load_model(surrogate) if surrogate else None,
                device=self._device,
                on_step=on_step,
                **asdict(replace(plan, sigma=defense.sigma)),
            )
        except InputError as error:
            return SkippedDefense(defense, "error", str(error))
        self.record_prediction(defense, result.image, result.label)
        if not result.success:
            return DefenseResult(defense, original_label, target, result)
        predictor = self.build_predictor(defense, replace(plan, seed=derive_seed(plan.seed, 0, 2)))
        [label] = predictor.predict_labels(quantize_to_8_bits(result.image)[None])
        rounded_label = None if label == ABSTAIN else label
        return DefenseResult(defense, original_label, target, result, rounded_label)

    def record_prediction(self, defense: Defense, image: Tensor, label: int | None) -> None:
        """Remember that `defense` predicts `label` (None: an abstention) for `image`."""
        if label is None:
            return
        for norm in get_args(Norm):
            distance = float(compute_lp_norm((image - self.x)[None], norm))
            distances = self._distances.setdefault((defense, norm), {})
            distances[label] = min(distance, distances.get(label, distance))

    def get_nearest_distance(
        self, defense: Defense, original_label: int, norm: Norm, target: int | None = None
    ) -> float | None:
        """Return the smallest recorded distance at which `defense` was fooled, if it ever was."""
        distances = [
            distance
            for label, distance in self._distances.get((defense, norm), {}).copy().items()
            if classify_outcome(label, original_label, target) == "fooled"
        ]
        return min(distances, default=None)


def choose_stronger_result(
    result: DefenseResult, search_result: DefenseResult | SkippedDefense, epsilon: float
) -> DefenseResult:
    """Return `result`, unless it fails and `search_result` succeeds within `epsilon`."""
    if isinstance(search_result, SkippedDefense) or result.attack.success:
        return result
    is_within_ball = search_result.attack.success and search_result.attack.distance <= epsilon
    return search_result if is_within_ball else result
