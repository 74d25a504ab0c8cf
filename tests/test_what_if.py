"""What-if analyses, the headline and the example perturbations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import stn_core as stn
from stn_core.reporting.headline import format_headline, format_headline_explanation
from stn_core.reporting.messages import format_radius
from stn_core.teaching.what_if import compare_votes, plan_sigma_sweep, summarize_sigma_sweep
from tests.toys import GRAY_IMAGE, Linear

CLASSES = ("cat", "dog", "frog")


@given(st.sampled_from([0.1, 1.0, 1.5]), st.integers(1, 10**5), st.integers(1, 10**5))
@settings(derandomize=True, deadline=None)
def test_sweep_plan_stays_within_the_vote_limit(max_sigma, n, limit):
    plan = plan_sigma_sweep(max_sigma, n, limit)
    assert 1 <= plan.n <= n
    assert 1 <= len(plan.sigmas) * plan.n <= limit
    assert list(plan.sigmas) == sorted(set(plan.sigmas))
    assert 0 < plan.sigmas[0] <= plan.sigmas[-1] <= max_sigma
    assert plan.n == n or limit < 10 * n


def test_sweep_of_a_linear_model_follows_the_closed_form():
    sigmas = plan_sigma_sweep(1.0, 4000, 10**5).sigmas
    sweep = summarize_sigma_sweep(
        [stn.certify(Linear(0.3), GRAY_IMAGE, sigma=s, n=4000, seed=0) for s in reversed(sigmas)]
    )
    assert sweep.sigmas.tolist() == list(sigmas)
    assert sweep.vote_fractions[:, 1] == pytest.approx(norm.cdf(0.3 / sweep.sigmas), abs=0.025)
    assert np.all((sweep.radii["renyi"] <= sweep.radii["cohen"]) & (sweep.radii["cohen"] < 0.31))
    assert sweep.get_leading_classes(4) == [1, 0]


def test_best_sigma_ignores_radii_of_other_labels():
    counts_by_sigma = {0.1: [100, 0, 0], 0.3: [99, 1, 0], 0.5: [50, 50, 0], 1.0: [0, 100, 0]}
    sweep = summarize_sigma_sweep(
        [stn.certify_votes(counts, sigma=sigma) for sigma, counts in counts_by_sigma.items()]
    )
    assert sweep.labels == (0, 0, None, 1)
    assert [sweep.find_best_index(label, "renyi") for label in range(3)] == [1, 3, None]
    assert sweep.get_leading_classes(3) == [0, 1]


def test_votes_are_compared_copy_by_copy():
    comparison = compare_votes(np.array([0, 0, 1, 2]), np.array([1, 0, 0, 0]), label=0)
    assert (comparison.first_count, comparison.second_count) == (2, 3)
    assert (comparison.n, comparison.disagreement_count) == (4, 3)
    with pytest.raises(stn.InputError, match="got 2 in first_votes and 1 in second_votes"):
        compare_votes(np.array([0, 0]), np.array([1]), label=0)


def test_headline_gives_the_renyi_radius_and_then_cohens():
    certificate = stn.certify_votes([900, 100, 0], sigma=0.5, anytime=True)
    renyi, cohen = (format_radius(certificate.radii[bound]) for bound in ("renyi", "cohen"))
    assert format_headline(certificate, CLASSES) == (
        f"“cat” is certified to ℓ₂ radius {renyi} by STN's Rényi bound ({cohen} by Cohen's)."
    )
    laplace = format_headline(stn.certify_votes([900, 100], sigma=0.5, noise="laplace"), CLASSES)
    assert "ℓ₁" in laplace
    assert "Cohen" not in laplace


def test_explanation_names_the_base_label_a_wrong_answer_and_the_reason_to_abstain():
    certificate = stn.certify_votes([900, 100, 0], sigma=0.5)
    assert "true class" not in format_headline_explanation(certificate, CLASSES, 0, 0)
    text = format_headline_explanation(certificate, CLASSES, 1, 2)
    assert "base classifier says “dog”" in text
    assert "true class is “frog”" in text
    tie = stn.certify_votes([51, 49, 0], sigma=0.5)
    assert format_headline(tie, CLASSES) == "The smoothed classifier abstains."
    assert format_headline_explanation(tie, CLASSES, 0, 0).startswith("“cat” has 51 votes")
