"""What the Attack page computes and says, on models with known margins."""

import base64
from dataclasses import replace

import pytest
import torch

import stn_core as stn
from stn_core.attacks.comparison import (
    DefenseComparison,
    DefenseResult,
    choose_stronger_result,
    limit_search_plan,
)
from stn_core.attacks.decision_slice import compute_decision_slice, limit_slice_votes
from stn_core.attacks.defenses import (
    Defense,
    list_applicable_methods,
    select_defenses,
    select_manual_defenses,
)
from stn_core.attacks.manual import (
    EditPrediction,
    apply_encoded_perturbation,
    encode_fixed_point,
    predict_edit,
)
from stn_core.attacks.plan import AttackPlan
from stn_core.attacks.run import Attack
from stn_core.models.card import read_card
from stn_core.reporting.attack_messages import (
    format_comparison_headline,
    format_defense_result,
    format_edit_summary,
    format_robustness_range,
)
from stn_core.sampling.sampler import Sampler, get_sampler
from tests.toys import GRAY_IMAGE, Function, Linear

BASE, SMOOTHED = Defense("Base", "linear", 0), Defense("Smoothed", "linear", 0.1)
CLASS_NAMES = ("zero", "one", "two")
PLAN = AttackPlan(sigma=0.1, epsilon=0.4, steps=10, n=1000, seed=0)


def compute_three_class_logits(x):
    """Class 0 at the gray image, 1 from an ℓ2 distance of 0.1, and 2 from 0.4."""
    offset = (x - 0.5).flatten(1)[:, 0]
    return torch.stack([0 * offset, offset - 0.1, 2 * offset - 0.5], 1)


@pytest.fixture
def comparison():
    models = {
        "linear": Linear(0.3),
        "three": Function(compute_three_class_logits),
        "constant": Function(lambda x: 0 * x.flatten(1)[:, :2] + x.new_tensor([0, 1])),
    }
    return DefenseComparison(GRAY_IMAGE, models.__getitem__)


@pytest.fixture
def vote_counts(monkeypatch):
    """The size of every request that any sampler receives."""
    sizes, sample_counts = [], Sampler.sample_counts

    def count_votes(self, requests):
        requests = list(requests)
        sizes.extend(request.stop - request.start for request in requests)
        return sample_counts(self, requests)

    monkeypatch.setattr(Sampler, "sample_counts", count_votes)
    return sizes


def create_result(label, rounded_label=None, distance=1.0):
    attack = Attack(GRAY_IMAGE, distance, label not in (None, 0), label, "float32", 0)
    return DefenseResult(SMOOTHED, 0, None, attack, rounded_label)


def test_baselines_share_the_inputs_and_classes_of_the_model():
    cards = {name: read_card(name) for name in stn.shipped_models()}
    cards["custom"] = cards["mnist-stn"].model_copy(update={"classes": ("a", "b")})
    assert [(each.model, each.sigma) for each in select_defenses(cards, "mnist-stn", 0.5)] == [
        ("mnist-plain", 0),
        ("mnist-trades", 0),
        ("mnist-stn", 0.5),
    ]
    assert [each.model for each in select_defenses(cards, "custom", 0.5)] == ["custom", "custom"]
    assert [each.title for each in select_manual_defenses(cards, "custom", 1)] == [
        "Base",
        "Smoothed",
    ]
    for name in cards:
        assert len(set(defenses := select_defenses(cards, name, 1))) == len(defenses)
    assert list_applicable_methods(has_gradients=False, has_surrogate=False) == ["spsa"]


def test_off_target_result_names_the_label_and_the_target(comparison):
    plan = replace(PLAN, epsilon=0.2)
    result = comparison.attack_defense(Defense("TRADES", "three", 0), 0, plan, target=2)
    assert result.outcome == "off_target"
    assert format_comparison_headline([result], plan, CLASS_NAMES, 2) == (
        "PGD at ℓ₂ size 0.2, with target “two”: TRADES now reads “one” (off target)."
    )
    assert "into “one”, not into the target “two”" in format_defense_result(
        result, "l2", CLASS_NAMES
    )
    assert comparison.get_nearest_distance(result.defense, 0, "l2", target=2) is None
    assert comparison.get_nearest_distance(result.defense, 0, "l2") == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize(
    ("rounded_label", "expected"),
    [(1, "survives rounding"), (0, "undoes it"), (None, "too close to call"), (2, "reads “two”")],
)
def test_rounding_is_described_by_its_own_prediction(rounded_label, expected):
    assert expected in format_defense_result(create_result(1, rounded_label), "l2", CLASS_NAMES)


@pytest.mark.parametrize(("epsilon", "expected_label"), [(0.0012, 1), (0.02, 0)])
def test_rounding_undoes_only_a_perturbation_below_half_a_level(epsilon, expected_label):
    x = torch.full((1, 4, 4), 128 / 255)
    model = Function(lambda batch: Linear(0.001).to(batch.device)(batch - 128 / 255 + 0.5))
    plan = replace(PLAN, norm="linf", epsilon=epsilon)
    result = DefenseComparison(x, lambda name: model).attack_defense(BASE, 1, plan)
    assert (result.outcome, result.rounded_label) == ("fooled", expected_label)


def test_defenses_that_cannot_be_attacked_are_not_reported_as_robust(comparison):
    results = [
        comparison.attack_defense(SMOOTHED, None, PLAN),
        comparison.attack_defense(BASE, 1, PLAN, target=1),
        comparison.attack_defense(Defense("Flat", "constant", 0), 1, PLAN),
    ]
    assert "not fooled" not in format_comparison_headline(results, PLAN, CLASS_NAMES, None)
    assert [result.reason for result in results] == ["abstains_already", "target_already", "error"]
    assert "spsa" in format_defense_result(results[-1], "l2", CLASS_NAMES)


def test_nearest_distance_is_the_smallest_success_of_any_run(comparison):
    for epsilon in (0.5, 0.35, 0.2, 0.45):
        comparison.attack_defense(BASE, 1, replace(PLAN, epsilon=epsilon))
    assert comparison.get_nearest_distance(BASE, 1, "l2") == pytest.approx(0.35, abs=1e-4)
    assert comparison.get_nearest_distance(SMOOTHED, 1, "l2") is None
    predict_edit(comparison, GRAY_IMAGE - 0.31 * Linear().direction.view(4, 4), {BASE: 1}, PLAN)
    assert comparison.get_nearest_distance(BASE, 1, "l2") == pytest.approx(0.31)


def test_search_success_within_epsilon_replaces_a_failure():
    failure, success = create_result(0), create_result(1, distance=0.9)
    assert choose_stronger_result(failure, success, 1) is success
    assert choose_stronger_result(failure, success, 0.8) is failure


def test_robustness_range_reports_a_contradiction():
    assert "between 0.5 (certified) and 0.8 (found)" in format_robustness_range(0.5, 0.8)
    assert "inside the certified radius" in format_robustness_range(0.5, 0.4)


def test_search_and_slice_keep_to_the_server_limits(vote_counts):
    assert limit_search_plan(PLAN, max_votes=50, max_steps=200) is None
    assert limit_slice_votes(50) == 0
    steps, model = [], Linear(0.3)
    plan = limit_search_plan(PLAN, max_votes=2000, max_steps=7)
    result = stn.attack(model, GRAY_IMAGE, 1, on_step=lambda *_: steps.append(1), **vars(plan))
    assert result.success
    assert (len(steps), sum(vote_counts) <= 2000) == (6, True)
    vote_counts.clear()
    sampler, n = get_sampler(model, (1, 4, 4)), limit_slice_votes(4000)
    compute_decision_slice(sampler, GRAY_IMAGE, result.image, 0.1, result.distance, n=n)
    assert 0 < sum(vote_counts) <= 4000


def test_painted_perturbation_round_trips_and_is_clipped():
    perturbation = torch.linspace(-1, 1, 16).view(1, 4, 4)
    edited = apply_encoded_perturbation(GRAY_IMAGE, encode_fixed_point(perturbation))
    assert torch.allclose(edited, (GRAY_IMAGE + perturbation).clamp(0, 1), atol=2e-5)


@pytest.mark.parametrize("encoded", ["not base64!", base64.b64encode(bytes(30)).decode(), [1], "é"])
def test_malformed_perturbation_is_rejected(encoded):
    with pytest.raises(stn.InputError, match="16 base64-encoded"):
        apply_encoded_perturbation(GRAY_IMAGE, encoded)


def test_each_edit_is_predicted_on_fresh_noise(comparison):
    edited = GRAY_IMAGE - 0.2 * Linear().direction.view(4, 4)
    predictions = [predict_edit(comparison, edited, {SMOOTHED: 1}, PLAN)[0] for _ in range(20)]
    assert {prediction.outcome for prediction in predictions} == {"not_fooled"}
    assert len({tuple(prediction.counts) for prediction in predictions}) > 1


@pytest.mark.parametrize(
    ("distance", "base_label", "smoothed_label", "expected"),
    [
        (0.5, 0, 0, "still “zero”, as certified"),
        (0.5, 1, 0, "although you fooled the base classifier"),
        (0.5, 0, None, "not another answer"),
        (0.5, 0, 1, "rare false"),
        (2, 1, 0, "nothing is promised"),
        (2, 1, None, "too close to call"),
        (2, 1, 1, "2.0 times the certified radius"),
    ],
)
def test_edit_summary_matches_the_predictions(distance, base_label, smoothed_label, expected):
    predictions = [
        EditPrediction(BASE, 0, base_label, []),
        EditPrediction(SMOOTHED, 0, smoothed_label, []),
    ]
    assert expected in format_edit_summary(predictions, distance, 1, CLASS_NAMES)
