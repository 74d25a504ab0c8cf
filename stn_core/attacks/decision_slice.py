"""Decision regions on a two-dimensional slice of input space that contains an attack."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stn_core.certificates.confidence_bounds import Floats
from stn_core.sampling.sampler import Sampler, SampleRequest

_COLUMN_COUNT, _ROW_COUNT = 22, 16
# Spacing of the coarse grid, which must include the last row and column.
_COARSE_STRIDE = 3
_POINT_COUNT = _COLUMN_COUNT * _ROW_COUNT
_MIN_VOTES_PER_POINT, _VOTES_PER_POINT = 10, 50


@dataclass(frozen=True)
class DecisionSlice:
    """Labels on a grid whose origin is the image.

    Attributes:
        along: Column coordinates: ℓ2 distance in the attack's direction.
        across: Row coordinates: ℓ2 distance in a random orthogonal direction.
        base: The base classifier's labels, with shape (rows, columns).
        smoothed: Majority votes under noise, with the same shape. They are not certified.
    """

    along: Floats
    across: Floats
    base: NDArray[np.int64]
    smoothed: NDArray[np.int64]


def limit_slice_votes(max_votes: int) -> int:
    """Return the votes per point that keep a slice within `max_votes`, or 0 if too few remain."""
    n = min(_VOTES_PER_POINT, max_votes // _POINT_COUNT)
    return n if n >= _MIN_VOTES_PER_POINT else 0


def compute_decision_slice(
    sampler: Sampler,
    x: Tensor,
    attacked: Tensor,
    sigma: float,
    extent: float,
    *,
    n: int = _VOTES_PER_POINT,
    on_progress: Callable[[float], None] | None = None,
) -> DecisionSlice:
    """Classify a grid on a plane through `x` and `attacked`.

    Votes are drawn on a coarse grid, and then only in the cells whose corners disagree.

    Args:
        sampler: The base classifier's sampler.
        x: The original image.
        attacked: The attacked image, which gives the first axis.
        sigma: Standard deviation of the Gaussian noise.
        extent: The ℓ2 distance along the first axis that the grid must contain.
        n: Votes per grid point.
        on_progress: Called with the finished fraction.

    Returns:
        The base and smoothed labels on the grid.
    """
    random_direction = torch.randn(x.numel(), generator=torch.Generator().manual_seed(0))
    basis, triangle = torch.linalg.qr(torch.stack([(attacked - x).flatten(), random_direction], 1))
    basis = basis * triangle.diagonal().sign()
    along = extent * np.linspace(-0.8, 1.3, _COLUMN_COUNT)
    across = extent * np.linspace(-0.8, 0.8, _ROW_COUNT)
    grid = torch.tensor(np.stack(np.meshgrid(along, across), -1), dtype=torch.float32)
    points = x + (grid @ basis.T).view(_ROW_COUNT, _COLUMN_COUNT, *x.shape)
    smoothed = np.zeros(points.shape[:2], np.int64)

    def sample_majorities(mask: NDArray[np.bool_], initial_progress: float) -> None:
        indices = list(map(tuple, np.argwhere(mask).tolist()))
        # All points share their noise (common random numbers), which keeps the boundary smooth.
        requests = (SampleRequest(points[index], sigma, "gaussian", 0, 0, n) for index in indices)
        for position, counts in enumerate(sampler.sample_counts(requests)):
            smoothed[indices[position]] = np.argmax(counts)
            if on_progress:
                on_progress(initial_progress + 0.5 * position / len(indices))

    stride = _COARSE_STRIDE
    is_coarse, is_near_boundary = np.zeros((2, *smoothed.shape), bool)
    is_coarse[::stride, ::stride] = True
    sample_majorities(is_coarse, 0)
    for row, column in product(*(range(0, size - 1, stride) for size in smoothed.shape)):
        cell = np.s_[row : row + stride + 1, column : column + stride + 1]
        if len(corner_labels := np.unique(smoothed[cell][::stride, ::stride])) == 1:
            smoothed[cell] = corner_labels[0]
        else:
            is_near_boundary[cell] = True
    sample_majorities(is_near_boundary & ~is_coarse, 0.5)
    base = np.reshape(sampler.predict_base_labels(points.flatten(0, 1)), smoothed.shape)
    return DecisionSlice(along, across, base, smoothed)
