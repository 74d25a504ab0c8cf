"""The confidence rules, against SciPy's statistics and in seeded simulations."""

import numpy as np
import pytest
from scipy import special, stats

import stn_core as stn
from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import (
    compute_anytime_bounds,
    compute_anytime_lower_bound,
    compute_anytime_upper_bound,
    compute_fixed_bounds,
)
from stn_core.certificates.radii import compute_unit_radii
from stn_core.certificates.sample_size import decide_radius, estimate_required_votes
from stn_core.certificates.sequential import SequentialRadiusTest
from stn_core.reporting.messages import format_certificate, format_radius

DISTRIBUTIONS = {
    "tie": [0.5, 0.5],
    "three-way tie": [1 / 3] * 3,
    "near tie": [0.52, 0.48],
    "clear": [0.9, 0.07, 0.03],
    "tied runners-up": [0.5, 0.25, 0.25],
    "100 tied": [0.01] * 100,
    "100 with a leader": [0.208] + [0.008] * 99,
}
LARGE_DISTRIBUTIONS = {
    "1,000 tied": [0.001] * 1000,
    "1,000 with a tie at the top": [0.3, 0.3] + [0.4 / 998] * 998,
    "1,000 with a leader": [0.2008] + [0.0008] * 999,
    "1,000 with a clear leader": [0.9, 0.05] + [0.05 / 998] * 998,
}


def get_failure_mask(bounds, counts, p):
    """Mark the false certificates. Class 0 is the true top class, unless it ties."""
    is_incorrect = (counts.argmax(-1) != 0) | (p[0] == p[1])
    return bounds.certified & (is_incorrect | (bounds.p1_lower > p[0]) | (bounds.p2_upper < p[1]))


@pytest.mark.parametrize("n", [20, 100, 1000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_fixed_rule_keeps_its_failure_rate(name, n):
    p = DISTRIBUTIONS[name]
    counts = np.random.default_rng(0).multinomial(n, p, 5000)
    assert (
        get_failure_mask(
            compute_fixed_bounds(*get_top_two_counts(counts), n, 0.95), counts, p
        ).mean()
        <= 0.05
    )


def iter_stream_counts(p, stream_count, vote_count):
    """Yield the top class and the top two counts of every stream, after every vote."""
    draws = np.random.default_rng(1).choice(len(p), (vote_count, stream_count), p=p)
    counts, streams = np.zeros((stream_count, len(p)), int), np.arange(stream_count)
    top_class, c1, c2 = np.zeros((3, stream_count), int)
    for labels in draws:
        counts[streams, labels] += 1
        updated, was_top = counts[streams, labels], labels == top_class
        c2 = np.where(was_top, c2, np.maximum(c2, np.minimum(updated, c1)))
        top_class, c1 = np.where(updated > c1, labels, top_class), np.maximum(c1, updated)
        yield top_class, c1, c2


def simulate_failure_rate(p, rule, confidence, stream_count=400, vote_count=600):
    """Return the fraction of streams with a false certificate after any vote."""
    top_class, c1, c2 = np.stack(list(iter_stream_counts(p, stream_count, vote_count)), 1)
    n = np.arange(1, vote_count + 1)[:, None]
    bounds = rule(c1, c2, n, confidence)
    p, runner_up = np.array(p), np.where(top_class == 0, p[1], p[0])
    is_false = (bounds.p1_lower > p[top_class]) | (bounds.p2_upper < runner_up)
    return (bounds.certified & is_false).any(0).mean()


@pytest.mark.parametrize("name", DISTRIBUTIONS | LARGE_DISTRIBUTIONS)
def test_anytime_rule_keeps_its_failure_rate_after_every_vote(name):
    p = (DISTRIBUTIONS | LARGE_DISTRIBUTIONS)[name]
    assert simulate_failure_rate(p, compute_anytime_bounds, 0.8) <= 0.2


@pytest.mark.parametrize("name", ["tie", "1,000 with a tie at the top"])
def test_anytime_rule_keeps_a_small_failure_rate_on_ties(name):
    p = (DISTRIBUTIONS | LARGE_DISTRIBUTIONS)[name]
    assert simulate_failure_rate(p, compute_anytime_bounds, 0.95) <= 0.05


def test_fixed_rule_fails_under_optional_stopping():
    assert simulate_failure_rate([0.5, 0.5], compute_fixed_bounds, 0.95, 300, 400) > 0.1


@pytest.mark.parametrize("num_classes", [2, 1000])
@pytest.mark.parametrize(("n", "expected"), [(30, 0.89), (100, 1.52), (1000, 2.42), (10**5, 3.72)])
def test_anytime_unanimous_radius_is_independent_of_class_count(n, expected, num_classes):
    certificate = stn.certify_votes([n] + [0] * (num_classes - 1), sigma=1, anytime=True)
    assert certificate.radius == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("n", [1, 2, 3, 50, 1000])
def test_anytime_bounds_increase_with_the_count(n):
    """The proof bounds each class's count by c1 or c2, which needs this."""
    counts = np.arange(n + 1)
    lower = compute_anytime_lower_bound(counts, n, 0.5)
    upper = compute_anytime_upper_bound(counts, n, 0.5)
    assert (np.diff(lower) >= 0).all() and (np.diff(upper) > 0).all()
    assert (lower <= counts / n).all() and (counts / n <= upper).all()


@pytest.mark.parametrize("counts", [[990, 7, 3], [60, 40, 0], [62, 38], [63, 37], [30, 14, 14, 14]])
def test_fixed_rule_is_clopper_pearson_and_a_binomial_test(counts):
    (c1, c2), n, level = counts[:2], sum(counts), 0.05 / 3
    lower = stats.binomtest(c1, n, alternative="greater").proportion_ci(1 - level).low
    upper = stats.binomtest(c2, n, alternative="less").proportion_ci(1 - level).high
    certificate = stn.certify_votes(counts, sigma=1)
    assert (certificate.p1_lower, certificate.p2_upper) == pytest.approx(
        (lower, min(upper, 1 - lower))
    )
    is_certified = lower > min(upper, 1 - lower) and stats.binomtest(c1, c1 + c2).pvalue <= level
    assert certificate.label == (0 if is_certified else None)


@pytest.mark.parametrize(
    ("count", "n"), [(2, 3), (3, 10), (990, 1000), (7, 10**6), (5 * 10**7, 10**8)]
)
def test_anytime_bounds_are_where_the_martingale_reaches_its_thresholds(count, n):
    lower = compute_anytime_lower_bound(count, n, 0.99)
    p = np.array([lower, compute_anytime_upper_bound(count, n, 0.99)])
    log_martingale = special.betaln(count + 0.5, n - count + 0.5) - np.log(np.pi)
    log_martingale -= count * np.log(p) + (n - count) * np.log1p(-p)
    assert p[0] < count / n < p[1]
    assert log_martingale == pytest.approx(np.log([2 / (0.01 * lower), 4 / 0.01]), rel=1e-6)


@pytest.mark.parametrize(
    ("n", "confidence", "renyi", "cohen"),
    [(100, 0.95, 1.42, 1.75), (1000, 0.999, 1.98, 2.41), (100_000, 0.999, 3.19, 3.77)],
)
def test_n_limits_the_radius(n, confidence, renyi, cohen):
    radii = stn.certify_votes([n, 0], sigma=1, confidence=confidence).radii
    assert (radii["renyi"], radii["cohen"]) == pytest.approx((renyi, cohen), abs=0.005)


def test_five_unanimous_votes_abstain_and_report_the_required_votes():
    certificate = stn.certify_votes([5, 0], sigma=0.25, confidence=0.999)
    assert (certificate.label, certificate.alpha, set(certificate.radii.values())) == (
        None,
        None,
        {0.0},
    )
    assert "It takes 13 unanimous votes" in format_certificate(certificate, ["cat", "dog"])
    labels = [stn.certify_votes([n, 0], sigma=0.25, confidence=0.999).label for n in (12, 13)]
    assert labels == [None, 0]


def test_estimate_required_votes_is_none_for_a_tie():
    assert estimate_required_votes(stn.certify_votes([50, 50], sigma=1)) is None


@pytest.mark.parametrize(("radius", "expected"), [(1.0, True), (1.28, None), (1.6, False)])
def test_decide_radius_brackets_the_true_radius(radius, expected):
    certificate = stn.certify_votes([900, 100], sigma=1, anytime=True)  # Φ⁻¹(0.9) = 1.28
    assert decide_radius(certificate, radius) is expected


def test_printed_radii_round_down():
    texts = [format_radius(r) for r in (0.12399, 1.999, 0.0, 0.25, 120.7, 0.000012345)]
    assert texts == ["0.123", "1.99", "0", "0.25", "120", "0.0000123"]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([0.9, 0.1], {}, "whole numbers"),
        ([5, -1], {}, "whole numbers"),
        ([5], {}, "two classes"),
        ([0, 0], {}, "no votes"),
        ([5, 1], {"sigma": 64}, "64/255"),
        ([5, 1], {"sigma": float("nan")}, "above 0"),
        ([5, 1], {"confidence": 95}, "0.999"),
        ([5, 1], {"confidence": 0.001}, r"in \[0.5, 1\)"),
        ([5, 1], {"noise": "uniform"}, "gaussian, laplace"),
    ],
)
def test_certify_votes_rejects_invalid_input(counts, options, message):
    with pytest.raises(ValueError, match=message):
        stn.certify_votes(counts, **{"sigma": 0.25} | options)


@pytest.mark.parametrize("p", [[0.6, 0.4], [0.5, 0.25, 0.25], [0.6, 0.1] + [0.001] * 300])
def test_decide_radius_rarely_rejects_the_true_radius(p):
    true_radius = (special.ndtri(p[0]) - special.ndtri(p[1])) / 2
    streams = np.random.default_rng(0).multinomial(40, p, (60, 8)).cumsum(1)
    rejections = [
        [
            decide_radius(stn.certify_votes(counts, sigma=1, confidence=0.8, anytime=True), radius)
            is False
            for counts in stream
        ]
        for radius, some in ((true_radius, streams), (true_radius + 1, streams[:5]))
        for stream in some
    ]
    assert np.any(rejections[:60], axis=1).mean() <= 0.2
    assert np.any(rejections[60:], axis=1).all()


@pytest.mark.parametrize("p", [[0.5, 0.5], [0.9, 0.1], [0.7, 0.15, 0.15], [0.6] + [0.001] * 400])
def test_sequential_test_keeps_its_failure_rate_just_above_the_true_radius(p):
    true_radius = (special.ndtri(p[0]) - special.ndtri(p[1])) / 2
    test = SequentialRadiusTest((true_radius + 1e-9,), "cohen", 400, 0.8, "gaussian")
    counts = np.random.default_rng(0).multinomial(50, p, (1000, 8)).cumsum(1)
    # A failure at any stopping time counts, so this covers every stopping rule.
    radii = compute_unit_radii(test.compute_bounds(counts), "gaussian")
    assert (radii > true_radius).any(1).mean() <= 0.2


def test_sequential_test_stops_early_either_way_and_continues_near_the_target():
    test = SequentialRadiusTest((1.0,), "cohen", 100_000, 0.999, "gaussian")  # needs p1 = 0.841
    assert test.should_stop([[1000, 0], [70, 30], [850, 150]], 1).tolist() == [True, True, False]


def test_certificate_repr_gives_the_result_and_the_protocol():
    certificate = stn.certify_votes([7, 990] + [0] * 997 + [3], sigma=0.25)
    assert repr(certificate) == (
        "Certificate(label=1, l2 radius=0.5301 [renyi=0.4395, pixeldp=0.1365, cohen=0.5301], "
        "votes=990/1000, gaussian sigma=0.25, confidence=0.95, fixed-n rule)"
    )
    assert "abstain" in repr(stn.certify_votes([5, 5], sigma=1, anytime=True))
