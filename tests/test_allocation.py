"""Adaptive vote counts, in seeded simulations on known vote probabilities."""

import numpy as np
import pytest
from scipy import special

import stn_core as stn
from stn_core.certificates.allocation import allocate_votes, get_pilot_size
from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import compute_fixed_bounds
from stn_core.certificates.radii import compute_unit_radii


def sample_probabilities(mean, std, image_count, rng):
    """Vote probabilities with normally distributed margins, in units of σ. The label is 0."""
    margins = rng.normal(mean, std, image_count)
    top, runner_up_fraction = special.ndtr(np.abs(margins)), rng.uniform(0.5, 1, image_count)
    p = np.stack([top, (1 - top) * runner_up_fraction, (1 - top) * (1 - runner_up_fraction)], 1)
    return np.where(margins[:, None] < 0, p[:, [1, 0, 2]], p)


def sample_vote_counts(p, n, rng):
    return allocate_votes(rng.multinomial(get_pilot_size(n), p), np.zeros(len(p), int), n)


def compute_accuracy_curve(counts, at):
    bounds = compute_fixed_bounds(*get_top_two_counts(counts), counts.sum(1), 0.999)
    is_correct = bounds.certified & (counts.argmax(1) == 0)
    radii = np.where(is_correct, compute_unit_radii(bounds, "gaussian"), -1)
    return stn.certified_accuracy(radii, at)


def simulate_against_fixed_n(mean, std, n, at):
    """Return the fraction of the fixed-n votes taken, and the accuracy lost at each radius."""
    rng = np.random.default_rng(0)
    p = sample_probabilities(mean, std, 20_000, rng)
    vote_counts = sample_vote_counts(p, n, rng)
    adaptive = rng.multinomial(vote_counts, p)
    fixed = adaptive + rng.multinomial(n - vote_counts, p)
    loss = compute_accuracy_curve(fixed, at) - compute_accuracy_curve(adaptive, at)
    return (vote_counts.mean() + get_pilot_size(n)) / n, loss


# The true accuracy at radius 2σ is 35% and 52%, which spans CIFAR-10 networks at σ = 0.25.
@pytest.mark.parametrize(("mean", "std"), [(1.3, 1.8), (2.1, 2.6)])
def test_allocation_saves_votes_and_keeps_the_curve(mean, std):
    vote_fraction, loss = simulate_against_fixed_n(mean, std, 10_000, np.linspace(0, 4, 801))
    assert vote_fraction <= 0.6
    assert np.abs(loss).max() <= 0.015


def test_allocation_keeps_radii_that_need_all_votes():
    _, loss = simulate_against_fixed_n(4, 1.2, 100_000, [3, 3.5])
    assert np.abs(loss).max() <= 0.001


@pytest.mark.parametrize("budget", [100, 300, 3000])
@pytest.mark.parametrize(
    "p", [[0.5, 0.5], [0.35, 0.35, 0.3], [0.6, 0.4], [0.97, 0.03], [0.6, 0.2, 0.2], [0.38, 0.62]]
)
def test_allocated_rows_keep_their_failure_rate_at_every_budget(p, budget):
    rng = np.random.default_rng(0)
    vote_counts = sample_vote_counts(np.tile(p, (10_000, 1)), 3000, rng)
    assert len(set(vote_counts)) > 1
    counts = rng.multinomial(np.minimum(vote_counts, budget), p)
    bounds = compute_fixed_bounds(*get_top_two_counts(counts), counts.sum(1), 0.9)
    p2, p1 = sorted(p)[-2:]
    is_false = (counts.argmax(1) != np.argmax(p)) | (bounds.p1_lower > p1) | (bounds.p2_upper < p2)
    assert (bounds.certified & is_false).mean() <= 0.1


def test_allocation_follows_the_pilot():
    pilots = [[100, 0], [0, 100], [90, 10], [52, 48]]
    unanimous, incorrect, clear, split = allocate_votes(pilots, [0] * 4, 10_050)
    assert (unanimous, incorrect) == (10_050, 100)
    assert incorrect < split < clear < unanimous / 2
    assert [get_pilot_size(n) for n in (100, 300, 10_000, 100_000)] == [0, 25, 100, 1000]
