"""Paired comparisons of runs, and which runs are comparable."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

import stn_core as stn
from stn_core.evaluation.comparison import (
    are_comparable,
    build_curve,
    compare_runs,
    group_comparable,
    rank_curves,
)
from stn_core.evaluation.paired import compare_paired
from tests.synthetic_records import format_cohen_log, make_radius_run, make_unanimous_run

SETTINGS = {"sigma": None, "budget": 1000, "confidence": 0.999, "bound": "cohen"}


def compare_counts(wins, losses, image_count):
    ties = [True] * (image_count - wins - losses)
    return compare_paired(
        [True] * wins + [False] * losses + ties, [False] * wins + [True] * losses + ties
    )


def make_curve(name, is_correct, **attributes):
    return build_curve(name, [make_unanimous_run(0.5, is_correct, **attributes)], **SETTINGS)


def read_cohen_log(indices, labels):
    return stn.read_records(format_cohen_log(indices, labels).encode())[0]


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 7), (30, 10), (6, 0), (0, 50), (9, 9)])
def test_p_value_matches_statsmodels_exact_mcnemar(wins, losses):
    result = compare_counts(wins, losses, 50)
    assert result.p_value == pytest.approx(mcnemar([[0, wins], [losses, 0]]).pvalue)
    assert result.interval[0] <= result.difference == (wins - losses) / 50 <= result.interval[1]


def test_interval_without_discordant_pairs_has_closed_form():
    z2 = stats.norm.ppf(0.975) ** 2
    assert compare_counts(0, 0, 40).interval == pytest.approx((-z2 / (40 + z2), z2 / (40 + z2)))


def test_interval_coverage_and_test_size_by_enumeration():
    outcomes = list(product(range(60), range(60)))  # all but 1e-6 of the probability
    results = [compare_counts(*outcome, 1000) for outcome in outcomes]
    for win_rate, loss_rate in [(0.005, 0.005), (0.025, 0.025), (0.025, 0.002), (0.01, 0.02)]:
        distribution = stats.multinomial(1000, [win_rate, loss_rate, 1 - win_rate - loss_rate])
        weights = distribution.pmf([(*outcome, 1000 - sum(outcome)) for outcome in outcomes])
        is_covered = [r.interval[0] <= win_rate - loss_rate <= r.interval[1] for r in results]
        assert weights @ is_covered == pytest.approx(0.95, abs=0.01)
        if win_rate == loss_rate:
            assert weights @ [result.is_significant for result in results] <= 0.05


def test_mismatched_outcomes_raise_input_error():
    with pytest.raises(stn.InputError, match=r"got shapes \(2,\) and \(1,\)"):
        compare_paired([True, False], [True])


def test_runs_are_paired_by_image_index():
    first = make_unanimous_run(0.5, np.arange(100) % 4 != 0)
    second = make_unanimous_run(0.5, [False] * 50, idx=np.arange(0, 100, 2))
    result = compare_runs(first, second, 0.5)
    assert (result.difference, result.image_count, result.is_significant) == (0.5, 50, True)
    with pytest.raises(stn.InputError, match="share images"):
        compare_runs(first, replace(second, idx=second.idx + 100), 0.5)
    with pytest.raises(stn.InputError, match="one data set"):
        compare_runs(first, replace(second, data="other"), 0.5)


def test_lead_requires_paired_significance():
    index = np.arange(1000)
    curves = [
        make_curve("same images, 1 point behind", index < 790),
        make_curve("best", index < 800),
        make_curve("other images, 2 points behind", index >= 220),
        make_curve("no shared images", index < 100, idx=index + 1000),
    ]
    ranking = rank_curves(curves, 0.5)
    assert [entry.accuracy for entry in ranking] == pytest.approx([0.8, 0.79, 0.78, 0.1])
    assert [entry.is_behind for entry in ranking] == [False, True, False, False]


def test_curve_keeps_protocol_of_each_run():
    runs = [make_unanimous_run(sigma, [True] * 4, (100, 1000)) for sigma in (0.25, 0.5)]
    [result] = build_curve("", runs, **SETTINGS | {"sigma": 0.5, "budget": 999}).results
    assert (result.run.sigma, result.n, result.confidence) == (0.5, 100, 0.999)
    assert build_curve("", runs, **SETTINGS).find_best_result(1).run.sigma == 0.5
    assert not build_curve("", runs, **SETTINGS | {"budget": 99}).results
    stated = make_radius_run(0.5, [1.0, 1.0], 1.0, confidence=0.5, bound="renyi")
    [result] = build_curve("", [stated], **SETTINGS).results
    assert (result.n, result.confidence, result.bound) == (5000, 0.5, "renyi")


def test_cohen_log_is_identified_by_its_labels():
    cifar, mnist, photos = (
        stn.shipped_runs(f"{data}-stn")[0] for data in ("cifar10", "mnist", "imagenet")
    )
    log = read_cohen_log(cifar.idx[::2], cifar.label[::2])
    assert [are_comparable(log, run) for run in (cifar, mnist, photos)] == [True, False, False]
    assert not are_comparable(read_cohen_log(cifar.idx[:3], cifar.label[:3]), cifar)
    groups = group_comparable([cifar, mnist, log, photos], lambda run: run)
    assert groups == [[cifar, log], [mnist], [photos]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model": "other", "sigma": 1.0}, True),
        ({"data": "renamed"}, True),
        ({"data": "renamed", "image_hashes": ()}, False),
        ({"image_hashes": ("a", "x")}, False),
        ({"label": np.array([0, 1])}, False),
        ({"noise": "laplace"}, False),
        ({"num_classes": 4}, False),
        ({"input_shape": (3, 224, 224)}, False),
    ],
)
def test_runs_are_comparable_only_on_same_images_and_norm(changes, expected):
    protocol = {"image_hashes": ("a", "b"), "num_classes": 10, "input_shape": (3, 32, 32)}
    run = make_unanimous_run(0.5, [True, True], **protocol)
    assert are_comparable(run, replace(run, **changes)) is expected
