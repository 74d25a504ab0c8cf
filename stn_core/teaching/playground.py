"""Smoothing in two dimensions, where the smoothed classifier can be computed exactly.

A base classifier is constant on the cells of a grid, whose outer cells extend to infinity. The
Gaussian integral over a cell is a product of two differences of Φ, so the quadrature is exact.
In every function, `shape` is a key of `SHAPES`, and the classes are 0 and 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from stn_core.certificates.certificate import Certificate, certify_votes
from stn_core.certificates.confidence_bounds import Floats

Mask = NDArray[np.bool_]
Point = tuple[float, float]

SHAPES: dict[str, Callable[[Floats, Floats], Mask]] = {
    "Small island": lambda x, y: np.hypot(x - 0.3, y) < 0.25,
    "Straight edge": lambda x, y: x > 0.3,
    "Ragged edge": lambda x, y: x > 0.3 + 0.18 * np.sin(14 * y) + 0.1 * np.sin(5 * y),
    "Thin stripe": lambda x, y: np.abs(x + y / 2 - 0.3) < 0.12,
    "Speckles": lambda x, y: (x > 0.5) ^ (np.sin(13 * x + 1) * np.sin(13 * y) > 0.8),
}
_GRID_LINES = np.linspace(-2, 2, 201)
_CELL_EDGES = np.r_[-np.inf, _GRID_LINES[1:-1], np.inf]
_CELL_CENTERS = (_GRID_LINES[1:] + _GRID_LINES[:-1]) / 2
VISIBLE_CELL_CENTERS = _CELL_CENTERS[np.abs(_CELL_CENTERS) < 1]


@dataclass(frozen=True)
class Trial:
    """A certificate from sampled votes, with the exact values that it estimates.

    Attributes:
        samples: The noisy points, one row each.
        votes: The base classifier's label for each sample.
        certificate: The any-time certificate at 95% confidence.
        exact_radius: Cohen's radius at the true vote probabilities.
        nearest_boundary: The nearest point of the smoothed decision boundary, or None.
        is_false: Whether the certificate has the wrong label, or its radius exceeds the distance
            to `nearest_boundary`.
    """

    samples: Floats
    votes: Mask
    certificate: Certificate
    exact_radius: float
    nearest_boundary: Point | None
    is_false: bool


def run_trial(shape: str, sigma: float, point: Point, n: int, seed: int = 0) -> Trial:
    """Certify `point` from `n` votes, and check the certificate against the exact classifier.

    Args:
        shape: The base classifier.
        sigma: Standard deviation of the noise.
        point: The input.
        n: The number of votes. A larger `n` extends the same sequence.
        seed: Seed of the noise. Every `sigma` scales the same unit noise.

    Returns:
        The trial. Over seeds, `is_false` has probability at most 5%.
    """
    samples = np.asarray(point + sigma * np.random.default_rng(seed).standard_normal((n, 2)))
    votes = predict_base_labels(shape, *samples.T)
    certificate = certify_votes(np.bincount(votes, minlength=2), sigma=sigma, anytime=True)
    boundary = find_nearest_boundary(shape, sigma, point)
    true_label = compute_vote_probability(shape, sigma, *point).item() > 0.5
    is_false = certificate.label is not None and (
        certificate.label != true_label
        or (boundary is not None and certificate.radius > math.dist(point, boundary))
    )
    exact_radius = compute_exact_radius(shape, sigma, point)
    return Trial(samples, votes, certificate, exact_radius, boundary, is_false)


def predict_base_labels(shape: str, x: ArrayLike, y: ArrayLike) -> Mask:
    """Apply the base classifier.

    Args:
        shape: The base classifier.
        x: Horizontal coordinates.
        y: Vertical coordinates, in the shape of `x`.

    Returns:
        True for each point of class 1.
    """
    row, column = (np.searchsorted(_CELL_EDGES[1:-1], np.asarray(values)) for values in (y, x))
    return np.asarray(_get_cell_labels(shape)[row, column])


def compute_vote_probability(shape: str, sigma: float, xs: ArrayLike, ys: ArrayLike) -> Floats:
    """Compute the vote probability of class 1 on a grid.

    Args:
        shape: The base classifier.
        sigma: Standard deviation of the noise.
        xs: The grid's horizontal coordinates.
        ys: The grid's vertical coordinates.

    Returns:
        One row for each of `ys`, and one column for each of `xs`.
    """
    column_masses, row_masses = (
        np.diff(special.ndtr((_CELL_EDGES - np.atleast_1d(values)[:, None]) / sigma))
        for values in (xs, ys)
    )
    return np.asarray(row_masses @ _get_cell_labels(shape) @ column_masses.T)


def compute_exact_radius(shape: str, sigma: float, point: Point) -> float:
    """Compute Cohen's radius at the true vote probabilities, which is its limit as n → ∞.

    It is computed in logarithms, because the smaller probability can underflow.

    Args:
        shape: The base classifier.
        sigma: Standard deviation of the noise.
        point: The input.

    Returns:
        The radius, within which the smoothed label is constant.
    """
    column_logs, row_logs = (_compute_log_masses((_CELL_EDGES - mean) / sigma) for mean in point)
    log_masses, labels = row_logs[:, None] + column_logs, _get_cell_labels(shape)
    log_p2 = min(float(special.logsumexp(log_masses[mask])) for mask in (labels, ~labels))
    return max(0.0, -sigma * float(special.ndtri_exp(log_p2)))


def find_nearest_boundary(shape: str, sigma: float, point: Point) -> Point | None:
    """Find the nearest point at which the smoothed classifier's two classes tie.

    Args:
        shape: The base classifier.
        sigma: Standard deviation of the noise.
        point: The input.

    Returns:
        The point, interpolated on a grid of step 0.01, or None if one class wins everywhere.
    """
    grid, step = np.linspace(-2, 2, 401, retstep=True)
    margins = compute_vote_probability(shape, sigma, grid, grid) - 0.5
    crossings = []
    for values, axis_order in ((margins, [0, 1]), (margins.T, [1, 0])):
        rows, columns = np.nonzero((values[:, :-1] > 0) != (values[:, 1:] > 0))
        before, after = values[rows, columns], values[rows, columns + 1]
        interpolated = grid[columns] + step * before / (before - after)
        crossings.append(np.c_[interpolated, grid[rows]][:, axis_order])
    candidates = np.concatenate(crossings)
    if not len(candidates):
        return None
    x, y = candidates[np.linalg.norm(candidates - point, axis=1).argmin()]
    return float(x), float(y)


@cache
def _get_cell_labels(shape: str) -> Mask:
    return SHAPES[shape](*np.meshgrid(_CELL_CENTERS, _CELL_CENTERS))


def _compute_log_masses(edges: Floats) -> Floats:
    """ln(Φ(b) − Φ(a)) for consecutive edges a < b, mirrored into the lower tail for accuracy."""
    lower, upper = edges[:-1], edges[1:]
    lower, upper = np.where(lower > 0, (-upper, -lower), (lower, upper))
    log_lower, log_upper = special.log_ndtr(lower), special.log_ndtr(upper)
    return np.asarray(log_upper + np.log1p(-np.exp(log_lower - log_upper)))
