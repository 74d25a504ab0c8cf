"""The mathematics of the lessons, against closed forms and brute force."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from stn_core.certificates.confidence_bounds import compute_confidence_bounds, compute_fixed_bounds
from stn_core.teaching import divergence, playground
from stn_core.teaching.peeking import compute_false_certificate_rates
from stn_core.teaching.perturbation import add_random_perturbation

COORDINATES = st.floats(-1, 1)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(playground.SHAPES)), st.floats(0.02, 0.6), COORDINATES, COORDINATES)
def test_exact_radius_never_crosses_the_smoothed_boundary(shape, sigma, x, y):
    radius = playground.compute_exact_radius(shape, sigma, (x, y)) * (1 - 1e-6)
    offsets = np.linspace(-radius, radius, 41)
    inside = np.hypot(*np.meshgrid(offsets, offsets)) <= radius
    inner = playground.compute_vote_probability(shape, sigma, x + offsets, y + offsets)[inside]
    assert (inner >= 0.5 - 1e-12).all() or (inner <= 0.5 + 1e-12).all()


@pytest.mark.parametrize("sigma", [0.02, 0.05, 0.3])
@pytest.mark.parametrize("x", [-1, -0.2, 0.37])
def test_exact_radius_is_the_distance_to_a_straight_edge(sigma, x):
    radius = playground.compute_exact_radius("Straight edge", sigma, (x, 0.4))
    assert radius == pytest.approx(abs(x - 0.3))
    boundary = playground.find_nearest_boundary("Straight edge", sigma, (x, 0.4))
    assert boundary == pytest.approx((0.3, 0.4), abs=1e-6)


def test_smoothed_island_has_the_radius_of_the_noncentral_chi_square():
    def compute_margin(distance):
        return stats.ncx2.cdf((0.25 / 0.15) ** 2, 2, (distance / 0.15) ** 2) - 0.5

    boundary = playground.find_nearest_boundary("Small island", 0.15, (0.3, 0.8))
    expected = optimize.brentq(compute_margin, 0.01, 0.25)
    assert math.dist(boundary, (0.3, 0)) == pytest.approx(expected, abs=0.003)


def test_quadrature_agrees_with_sampling_and_erases_a_small_island():
    votes = playground.run_trial("Speckles", 0.3, (0.2, 0.1), 10**5).votes
    exact = playground.compute_vote_probability("Speckles", 0.3, 0.2, 0.1).item()
    assert votes.mean() == pytest.approx(exact, abs=0.005)
    assert playground.find_nearest_boundary("Small island", 0.21, (-0.5, 0)) is not None
    assert playground.find_nearest_boundary("Small island", 0.22, (-0.5, 0)) is None


def test_trial_is_false_only_when_its_circle_crosses_the_boundary():
    def count_orange_votes(seed):
        return (np.random.default_rng(seed).standard_normal((100, 2))[:, 0] > 1).sum()

    # The edge is 1σ away, so the luckiest of many seeds overstates the distance.
    seeds = [0, min(range(20_000), key=count_orange_votes)]
    trials = [playground.run_trial("Straight edge", 0.5, (-0.2, 0), 100, seed) for seed in seeds]
    assert [trial.certificate.radius > 0.5 for trial in trials] == [False, True]
    assert [trial.is_false for trial in trials] == [False, True]


def test_gaussian_divergence_equals_its_integral():
    def compute_integrand(x):
        return divergence.compute_noise_density(x, 0.8) ** 1.7 * stats.norm.pdf(x) ** -0.7

    integral, _ = integrate.quad(compute_integrand, -12, 12)
    assert divergence.compute_gaussian_divergence(1.7, 0.8) == pytest.approx(np.log(integral) / 0.7)


def test_lemma_1_is_the_minimum_divergence_to_a_tie():
    p, alpha = np.array([0.7, 0.2, 0.1]), 1.6

    def compute_divergence_to_tie(q):
        return np.log(np.sum(np.array([q, q, 1 - 2 * q]) ** alpha * p ** (1 - alpha))) / (alpha - 1)

    minimum = optimize.minimize_scalar(compute_divergence_to_tie, bounds=(0.01, 0.499)).fun
    bound = divergence.compute_min_flip_divergence(0.7, 0.2, alpha)
    assert bound == pytest.approx(minimum, rel=1e-6)


def test_only_peeking_at_the_fixed_rule_exceeds_the_failure_rate():
    once = compute_false_certificate_rates(anytime=False, peeking=False)
    top_counts = np.arange(51, 101)
    certified = compute_fixed_bounds(top_counts, 100 - top_counts, 100, 0.95).certified
    assert once[99] == pytest.approx(2 * stats.binom.pmf(top_counts, 100, 0.5) @ certified)
    assert once.max() < 0.05
    assert compute_false_certificate_rates(anytime=False, peeking=True)[-1] > 0.15
    assert compute_false_certificate_rates(anytime=True, peeking=True)[-1] < 0.05


@pytest.mark.parametrize("anytime", [False, True])
def test_peeking_rate_equals_an_enumeration_of_all_vote_sequences(anytime):
    n = np.arange(1, 15)
    counts = (np.arange(2**14)[:, None] >> (n - 1) & 1).cumsum(1)
    top_counts = np.maximum(counts, n - counts)
    bounds = compute_confidence_bounds(top_counts, n - top_counts, n, 0.95, anytime=anytime)
    expected = np.maximum.accumulate(bounds.certified, 1).mean(0)
    assert expected[-1] > 0
    rates = compute_false_certificate_rates(anytime=anytime, peeking=True)
    assert rates[:14] == pytest.approx(expected)


def test_random_perturbation_has_the_requested_norm_and_stays_in_range():
    image = np.linspace(0, 1, 300, dtype=np.float32)
    perturbed = add_random_perturbation(image, 0.1)
    assert np.abs(perturbed - image)[40:-40] == pytest.approx(0.1, abs=1e-6)
    assert (perturbed.min(), perturbed.max()) == (0, 1)
