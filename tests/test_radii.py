"""The five radii against 50-digit arithmetic, and the relations that must hold among them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from stn_core.certificates import radii

# p1, p2, then at σ = 1: Rényi, its α, PixelDP, Cohen; then at λ = 1: Rényi, PixelDP.
# fmt: off
EXACT = [
    (0.5001, 0.4999, 0.0002000000022, 1.499999999, 3.817047141e-05, 0.0002506628301,
     0.0002000200027, 0.0002000000027),
    (0.51, 0.49, 0.02000216715, 1.499986664, 0.004812591318, 0.02506890826,
     0.02020270732, 0.02000266731),
    (0.6, 0.4, 0.2022162917, 1.498640502, 0.05922361148, 0.2533471031,
     0.2231435513, 0.2027325541),
    (0.4, 0.2, 0.2643552729, 1.187846864, 0.1017107751, 0.2941370652,
     0.2231435513, 0.3465735903),
    (0.2, 0.05, 0.3202914123, 1, 0.1988111048, 0.4016161967,
     0.1625189295, 0.6931471806),
    (0.05, 0.01, 0.1754796942, 1, 0.2060843332, 0.3407471235,
     0.04082199452, 0.8047189562),
    (0.5, 0.1, 0.5764759318, 1.141056011, 0.2581458255, 0.6407757828,
     0.5108256238, 0.8047189562),
    (0.7, 0.3, 0.419070146, 1.494211414, 0.1350361433, 0.5244005127,
     0.5108256238, 0.4236489302),
    (0.8, 0.2, 0.6742226413, 1.485284387, 0.2351601998, 0.8416212336,
     0.9162907319, 0.6931471806),
    (0.8, 0.05, 1.105244582, 1.257982159, 0.4584355917, 1.24323743,
     1.386294361, 1.386294361),
    (0.9, 0.1, 1.031929564, 1.466875947, 0.3902671544, 1.281551566,
     1.609437912, 1.098612289),
    (0.9, 0.001, 1.921429869, 1.041979164, 0.5504802637, 2.185891936,
     2.292634762, 3.401197382),
    (0.95, 0.05, 1.331866409, 1.447332338, 0.4902680147, 1.644853627,
     2.302585093, 1.47221949),
    (0.99, 0.01, 1.908009047, 1.404102477, 0.554866735, 2.326347874,
     3.912023005, 2.297559925),
    (0.99, 0.0001, 2.721241498, 1.110439346, 0.5684751198, 3.02268218,
     4.595219855, 4.600145018),
    (0.999, 0.001, 2.575739631, 1.353232631, 0.5689114829, 3.090232306,
     6.214608098, 3.453377389),
    (0.99999, 0.00001, 3.640913355, 1.284605042, 0.5704535087, 4.264890794,
     10.81977828, 5.756457732),
    (0.999999999, 0.000000001, 5.268144472, 1.212740041, 0.5704690815, 5.997807015,
     20.03011866, 10.36163292),
]
# fmt: on


@pytest.mark.parametrize("row", EXACT)
def test_radii_match_exact_values(row):
    p1, p2 = np.array(row[0]), np.array(row[1])
    actual = [
        *radii.optimize_renyi_order(p1, p2),
        radii.compute_pixeldp_radius(p1, p2),
        radii.compute_cohen_radius(p1, p2),
    ]
    actual += [
        2**0.5 * f(p1, p2)
        for f in (radii.compute_laplace_renyi_radius, radii.compute_laplace_pixeldp_radius)
    ]
    expected = list(row[2:])
    # Near a tie the radius is flat in α to 12 digits, so α itself is less sharply defined.
    assert actual.pop(1) == pytest.approx(expected.pop(1), rel=1e-4)
    assert actual == pytest.approx(expected, rel=1e-6)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.floats(0.002, 1 - 1e-8), st.floats(1e-6, 0.999))
def test_optimal_alpha_maximizes_the_radius_and_no_bound_exceeds_cohen(p1, fraction):
    p1, p2 = np.array(p1), np.array(fraction * min(p1, 1 - p1))
    best, cohen = radii.compute_renyi_radius(p1, p2), radii.compute_cohen_radius(p1, p2)
    assert radii.compute_renyi_radius_at_order(p1, p2, np.geomspace(1, 15, 500)).max() <= best * (
        1 + 1e-9
    )
    assert 0 < best <= cohen
    assert 0 < radii.compute_pixeldp_radius(p1, p2) <= min(cohen, 0.5705)


def test_stable_form_equals_the_papers_formula():
    p1, p2, alpha = 0.8, 0.05, np.linspace(1.1, 4, 20)
    mean = ((p1 ** (1 - alpha) + p2 ** (1 - alpha)) / 2) ** (1 / (1 - alpha))
    literal = np.sqrt(-2 / alpha * np.log(1 - p1 - p2 + 2 * mean))
    assert radii.compute_renyi_radius_at_order(p1, p2, alpha) == pytest.approx(literal, rel=1e-12)


@pytest.mark.parametrize("bound", ["renyi", "pixeldp"])
def test_large_arrays_give_the_radii_of_single_values(bound):
    rng, compute_radius = np.random.default_rng(0), radii.BOUNDS["gaussian"][bound]
    p1 = special.ndtr(rng.uniform(-2, 4.5, 300))
    p2 = np.minimum(p1, 1 - p1) * (1 - rng.uniform(0, 1, 300) ** 4)
    expected = [compute_radius(*pair) for pair in zip(p1[:, None], p2[:, None], strict=True)]
    assert compute_radius(p1, p2) == pytest.approx(np.ravel(expected), rel=1e-6)
