"""Sentences that describe attack results. Each states only what a prediction has shown."""

from collections.abc import Sequence

from stn_core.attacks.comparison import DefenseResult, SkippedDefense
from stn_core.attacks.manual import EditPrediction
from stn_core.attacks.plan import METHODS, AttackPlan
from stn_core.attacks.run import Attack
from stn_core.certificates.certificate import Certificate
from stn_core.certificates.radii import BOUND_NAMES
from stn_core.reporting.messages import NORM_NAMES, format_percent, format_radius

_OUTCOME_CLAUSES = {
    "fooled": "is fooled",
    "not_fooled": "is not fooled",
    "abstains": "abstains",
    "abstains_already": "abstains even without an attack",
    "target_already": "reads the target already",
    "error": "could not be attacked",
}


def format_attack_result(
    attack: Attack,
    original_label: int,
    norm: str,
    class_names: Sequence[str],
    target: int | None = None,
) -> str:
    """Describe the result of one attack in a sentence.

    Args:
        attack: The result.
        original_label: The classifier's label before the attack.
        norm: The norm of `attack.distance`.
        class_names: The name of each class.
        target: The class that the attack aimed for, if any.

    Returns:
        Plain text that opens with the outcome: Fooled, Off target, Undecided or Not fooled.
    """
    perturbation = f"a change of {attack.distance:.3g} in {NORM_NAMES[norm]}"
    original = f"“{class_names[original_label]}”"
    if attack.label is None:
        return f"Undecided: after {perturbation}, the smoothed classifier abstains."
    transition = f"{perturbation} turns {original} into “{class_names[attack.label]}”"
    if attack.success:
        return f"Fooled: {transition}."
    if target is not None and attack.label != original_label:
        return f"Off target: {transition}, not into the target “{class_names[target]}”."
    if attack.distance == 0:
        goal = "another class" if target is None else f"“{class_names[target]}”"
        return f"Not fooled: this attack found no change that turns {original} into {goal}."
    return f"Not fooled: after {perturbation}, the answer is still {original}."


def format_defense_result(
    result: DefenseResult | SkippedDefense, norm: str, class_names: Sequence[str]
) -> str:
    """Describe one defense's result, and for a success the effect of rounding to 8 bits."""
    if isinstance(result, SkippedDefense):
        return result.message or f"It {_OUTCOME_CLAUSES[result.reason]}: nothing to attack."
    original_label, target = result.original_label, result.target
    text = format_attack_result(result.attack, original_label, norm, class_names, target)
    if not result.attack.success:
        return text
    if result.rounded_label is None:
        return f"{text} After rounding to 8 bits, the votes are too close to call."
    if result.rounded_label == result.attack.label:
        return f"{text} It survives rounding to 8 bits."
    if result.rounded_label == original_label:
        return f"{text} Rounding to 8 bits undoes it."
    return f"{text} After rounding to 8 bits, it reads “{class_names[result.rounded_label]}”."


def format_comparison_headline(
    results: Sequence[DefenseResult | SkippedDefense],
    plan: AttackPlan,
    class_names: Sequence[str],
    target: int | None,
) -> str:
    """Summarize in one sentence what the attack `plan`, aimed at `target`, did to each defense."""

    def format_clause(result: DefenseResult | SkippedDefense) -> str:
        if isinstance(result, SkippedDefense):
            return _OUTCOME_CLAUSES[result.reason]
        if result.outcome == "off_target" and result.attack.label is not None:
            return f"now reads “{class_names[result.attack.label]}” (off target)"
        return _OUTCOME_CLAUSES[result.outcome]

    aim = "" if target is None else f", with target “{class_names[target]}”"
    clauses = ", ".join(f"{result.defense.title} {format_clause(result)}" for result in results)
    attack = f"{METHODS[plan.method].title} at {NORM_NAMES[plan.norm]} size {plan.epsilon:g}"
    return f"{attack}{aim}: {clauses}."


def format_guarantee(
    certificate: Certificate, radius: float, norm: str, class_names: Sequence[str]
) -> str:
    """State `certificate`, whose largest radius is `radius` in `norm`, with its protocol."""
    if certificate.label is None:
        return (
            f"The smoothed classifier abstains on this image after {certificate.n:,} votes, so "
            "nothing is certified. Try a smaller σ or more votes."
        )
    bound = max(certificate.radii, key=certificate.radii.__getitem__)
    return (
        f"No change smaller than {format_radius(radius)} in {NORM_NAMES[norm]} can alter the "
        f"smoothed answer “{class_names[certificate.label]}” ({BOUND_NAMES[bound]}’s bound, "
        f"{format_percent(certificate.confidence)} confidence, {certificate.n:,} votes)."
    )


def format_robustness_range(certified_radius: float, attack_distance: float | None) -> str:
    """State what a certified radius and the nearest successful attack, if any, show together."""
    if attack_distance is None:
        return "No attack on the smoothed classifier has succeeded here, so there is no ceiling."
    if attack_distance < certified_radius:
        return (
            "An attack succeeded inside the certified radius. The certificate or the attack’s "
            "verdict is one of the rare false ones that their confidence allows."
        )
    return (
        "The smallest change that fools the smoothed classifier lies between "
        f"{format_radius(certified_radius)} (certified) and {attack_distance:.3g} (found)."
    )


def format_edit_summary(
    predictions: Sequence[EditPrediction],
    distance: float,
    certified_radius: float,
    class_names: Sequence[str],
) -> str:
    """Describe the effect of a painted edit.

    Args:
        predictions: The edited image's predictions, with the smoothed classifier's last.
        distance: The edit's ℓ2 norm.
        certified_radius: The unperturbed image's certified ℓ2 radius.
        class_names: The name of each class.

    Returns:
        One or two sentences of plain text.
    """
    *baselines, smoothed = predictions
    if not distance:
        return "Paint on the image. Each stroke is put to a new vote, on fresh noise."
    if smoothed.original_label is None:
        return "The smoothed classifier abstained on the original, so no radius protects it."
    if distance >= certified_radius:
        if smoothed.outcome == "fooled":
            return (
                f"You fooled the smoothed classifier, with {distance / certified_radius:.1f} times "
                "the certified radius. Can you do it with less?"
            )
        if smoothed.outcome == "abstains":
            return "Outside the radius, the votes are now too close to call. Keep going."
        return "Outside the radius nothing is promised, but the smoothed answer has not changed."
    if smoothed.outcome == "fooled":
        return format_robustness_range(certified_radius, distance)
    if smoothed.outcome == "abstains":
        return "Inside the radius, these votes are too close to call. That is not another answer."
    text = (
        f"Inside the radius, the smoothed answer is still “{class_names[smoothed.original_label]}”"
    )
    titles = [each.defense.title.lower() for each in baselines if each.outcome == "fooled"]
    if not titles:
        return f"{text}, as certified."
    return f"{text}, although you fooled the {' and the '.join(titles)} classifier."
