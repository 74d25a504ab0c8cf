"""`recommend_sigma`: its choice, its estimate, and its reasons for no answer."""

from dataclasses import replace

import numpy as np
import pytest

import stn_core as stn
from stn_core.evaluation.published import PAPER_STN
from stn_core.evaluation.throughput import get_architecture_key
from stn_core.models.card import read_card
from stn_core.reporting.comparison_messages import format_paper_comparison
from tests.synthetic_records import (
    INCORRECT,
    MAJORITY,
    UNANIMOUS,
    format_cohen_log,
    make_radius_run,
    make_run,
    make_unanimous_run,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BUDGETS = (100, 1000, 10_000)
# At 99.9%, unanimous votes certify 1.43σ, 2.41σ and 3.16σ at those budgets.
INDEX = np.arange(200)


@pytest.fixture
def runs():
    return [
        make_unanimous_run(0.25, INDEX < 190, BUDGETS, model="accurate"),
        make_unanimous_run(0.5, INDEX < 160, BUDGETS, model="accurate"),
        make_unanimous_run(0.5, INDEX < 120, BUDGETS, model="fast"),
        make_unanimous_run(1.0, INDEX < 110, BUDGETS, model="fast"),
    ]


def assert_no_answer(reason, runs, **requirements):
    with pytest.warns(UserWarning, match=reason):
        assert stn.recommend_sigma(runs, **requirements) is None


def test_model_sigma_and_n_are_chosen_for_radius(runs):
    best = stn.recommend_sigma(runs, n=3000, radius=0.7)
    assert (best.model, best.sigma, best.n, best.images) == ("accurate", 0.5, 1000, 200)
    assert (best.certified, best.natural) == pytest.approx((0.8, 0.8))
    assert (best.runner_up.run.model, best.runner_up.run.sigma) == ("fast", 0.5)
    assert best.runner_up_gap.difference == 0.2 and best.runner_up_gap.is_significant
    larger, smaller = best.larger_budget, best.smaller_budget
    assert (larger.sigma, larger.n, larger.certified) == (0.25, 10_000, 0.95)
    assert (smaller.model, smaller.n) == ("accurate", 100)
    assert stn.recommend_sigma(runs, radius=0.7).larger_budget is None


def test_accuracy_floor_gives_largest_median_radius_that_meets_it(runs):
    for floor, sigma in [(0.5, 1.0), (0.8, 0.5), (0.81, 0.25), (0.95, 0.25)]:
        best = stn.recommend_sigma(runs, n=1000, natural=floor)
        assert (best.sigma, best.radius) == (sigma, pytest.approx(2.41 * sigma, abs=0.01))
        assert best.natural >= floor - 1e-9
    assert_no_answer("reaches 96% natural accuracy. The highest is 95.0%", runs, natural=0.96)
    assert_no_answer("radius 2 and keeps 70%", runs, natural=0.7, radius=2)


def test_time_limit_uses_throughput_and_votes_spent(runs):
    throughput = {"accurate": 1000, "fast": 100_000}
    best = stn.recommend_sigma(runs, radius=1, max_seconds=0.5, throughput=throughput)
    assert (best.model, best.sigma, best.n, best.seconds) == ("fast", 0.5, 10_000, 0.1)
    assert best.larger_budget is None
    adaptive = replace(runs[1], vote_counts=np.where(INDEX < 160, 10_000, 100))
    best = stn.recommend_sigma([adaptive], radius=1, max_seconds=0.9, throughput=1000)
    assert (best.n, best.mean_votes, best.seconds) == (1000, 820, 0.82)
    assert_no_answer("fastest takes 0.1 s", runs, max_seconds=0.01, throughput=1000)


def test_throughput_of_pretrained_models_is_measured():
    best = stn.recommend_sigma(stn.shipped_runs("mnist-stn"), n=100, radius=0.5, max_seconds=60)
    assert 0 < best.seconds < 60
    keys = [get_architecture_key(read_card(m)) for m in ("mnist-stn", "mnist-plain", "cifar10-stn")]
    assert keys[0] == keys[1] != keys[2]


def test_estimate_is_not_inflated_by_selection():
    generator, estimates, maxima, is_covered = np.random.default_rng(0), [], [], []
    template = make_unanimous_run(0.5, INDEX < 0)
    for _ in range(100):  # twelve runs, all with a true accuracy of 0.6
        is_correct = generator.random((12, 200)) < 0.6
        votes = [{1000: np.c_[~row, template.votes[1000][:, 1:]]} for row in is_correct]
        best = stn.recommend_sigma([replace(template, votes=each) for each in votes], radius=0.5)
        estimates.append(best.certified)
        maxima.append(is_correct.mean(1).max())
        is_covered.append(best.certified_band[0] <= 0.6 <= best.certified_band[1])
    assert np.mean(maxima) > 0.645
    assert np.mean(estimates) == pytest.approx(0.6, abs=0.01)
    assert np.mean(is_covered) >= 0.93 and np.all(np.less_equal(estimates, maxima))


def test_run_on_few_images_does_not_win_by_luck(runs):
    lucky = make_unanimous_run(0.5, [True] * 3, model="lucky")
    assert stn.recommend_sigma([*runs, lucky], n=1000, radius=1).model == "accurate"


def test_released_calls_return_sigma_or_none():
    runs = [
        make_run(0.25, [UNANIMOUS, INCORRECT, UNANIMOUS, UNANIMOUS] * 5),
        make_run(0.5, [UNANIMOUS] * 18 + [INCORRECT, MAJORITY]),
    ]
    assert stn.recommend_sigma(runs, n=1000, radius=1.0).sigma == 0.5
    assert stn.recommend_sigma(runs, n=1000, natural=0.85).sigma == 0.5
    assert_no_answer("The largest radius of any image is 1.21", runs, n=1000, radius=2.0)
    assert_no_answer("The smallest is 1,000", runs, n=999, radius=0.3)


def test_files_without_counts_are_used_or_explained(runs):
    early = make_radius_run(0.5, [1.1] * 180 + [0.2] * 20, 1.0)
    best = stn.recommend_sigma([*runs, early], radius=1.0)
    assert (best.model, best.n, best.certified) == ("early", 5000, pytest.approx(0.9))
    assert_no_answer("only at radius 1", [early], radius=0.5)
    assert_no_answer("only at radius 1", [early], natural=0.5)
    assert_no_answer("only with n = 5,000", [early], radius=1, n=1000)
    assert_no_answer("only at 50% confidence", [replace(early, confidence=0.5)], radius=1)
    assert_no_answer("only with the bound", [early], radius=1, bound="renyi")
    log = stn.read_records(format_cohen_log(range(5), range(5)).encode())
    assert_no_answer("not the σ", log, n=1000, radius=0.25)
    with pytest.warns(UserWarning, match="early cannot be used"):
        assert stn.recommend_sigma([*runs, early], radius=0.5).model == "accurate"


def test_norms_are_never_mixed(runs):
    laplace = make_unanimous_run(1.0, INDEX < 200, noise="laplace", model="l1")
    assert stn.recommend_sigma([laplace, *runs], radius=0.5).model == "accurate"
    assert stn.recommend_sigma([laplace, *runs], radius=0.5, noise="laplace").model == "l1"
    assert stn.recommend_sigma([laplace], radius=0.5).model == "l1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "at least one of radius"),
        ({"radius": -1}, "radius"),
        ({"natural": 80}, "natural must be a fraction"),
        ({"radius": 1, "n": 0}, "n must be"),
        ({"radius": 1, "bound": "nonsense"}, "bound"),
        ({"max_seconds": 0}, "max_seconds must be positive"),
        ({"max_seconds": 1}, "Expected throughput"),
        ({"max_seconds": 1, "throughput": 0}, "throughput must be positive"),
    ],
)
def test_invalid_argument_raises_input_error(runs, arguments, message):
    with pytest.raises(stn.InputError, match=message):
        stn.recommend_sigma(runs, **arguments)


def test_several_data_sets_raise_input_error(runs):
    with pytest.raises(stn.InputError, match="one data set, got 2"):
        stn.recommend_sigma([runs[0], replace(runs[1], data="other")], radius=0.5)


def test_data_set_name_selects_among_all_pretrained_models():
    best = stn.recommend_sigma("mnist", radius=1.0)
    assert best.images >= 1000
    assert {"mnist-stn", "mnist-gaussian"} < {result.run.model for result in best.ranking}
    measured = [result.compute_accuracy(1.0) for result in best.ranking]
    assert max(measured) - 0.02 < best.certified <= measured[0] + 1e-9


def test_repr_states_choice_estimate_and_alternatives(runs):
    assert repr(stn.recommend_sigma(runs, n=1000, radius=0.7, throughput=500)).splitlines() == [
        "Recommendation: accurate at σ = 0.5 with n = 1,000",
        "  certified at radius 0.7: 80.0% (95% interval 73.9% to 85.0%)",
        "  natural accuracy: 80.0% (95% interval 73.9% to 85.0%)",
        "  protocol: 200 images, 99.9% confidence",
        "  cost: 1,000 votes and 2 s per image, on average",
        "  runner-up: fast at σ = 0.5 with n = 1,000, 20.0 points behind",
        "  with up to 10× the votes: 95.0% from accurate at σ = 0.25 with n = 10,000",
    ]


@pytest.mark.parametrize(
    ("correct_count", "expected"), [(100, "lower"), (142, "level"), (170, "higher")]
)
def test_paper_comparison_allows_for_sampling_error(correct_count, expected):
    best = stn.recommend_sigma([make_unanimous_run(1.0, correct_count > INDEX)], radius=1.58)
    text = format_paper_comparison(PAPER_STN["mnist"], best)
    assert "69.0%" in text and f"{correct_count / 200:.1%}" in text and f"is {expected}" in text
