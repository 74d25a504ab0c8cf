"""Select the most accurate of several runs, and estimate its accuracy without selection bias."""

from collections.abc import Sequence

import numpy as np

from stn_core.certificates.confidence_bounds import Floats
from stn_core.evaluation.comparison import RunResult
from stn_core.evaluation.curves import compute_wilson_interval

_SPLIT_COUNT = 25


def rank_results(results: Sequence[RunResult], radius: float) -> list[RunResult]:
    """Sort results from best to worst at `radius`, on all their images.

    Args:
        results: Results on one data set.
        radius: The radius to compare certified accuracy at.

    Returns:
        The results. Ties keep their order.
    """
    hits = np.array([(result.radii >= radius).sum() for result in results], float)
    counts = np.array([len(result.radii) for result in results], float)
    return [results[index] for index in np.argsort(-_compute_scores(hits, counts), kind="stable")]


def estimate_held_out_accuracy(results: Sequence[RunResult], radius: float) -> float:
    """Estimate the certified accuracy, on new images, of the best of `results`.

    The highest of many measured accuracies is biased upward. So the images are split into random
    halves, the best run on each half is scored on the other, and the scores are averaged over
    several splits. Every image counts, and none scores a selection that it took part in.

    Args:
        results: Results on one data set.
        radius: The radius to measure certified accuracy at.

    Returns:
        An unbiased estimate for a selection on half of the images. It errs low for a selection on
        all of them, and never exceeds the best measured accuracy of runs on the same images.
    """
    indices = np.unique(np.concatenate([result.run.idx for result in results]))
    is_present, is_hit = np.zeros((2, len(results), len(indices)))
    for row, result in enumerate(results):
        columns = np.searchsorted(indices, result.run.idx)
        is_present[row, columns], is_hit[row, columns] = 1, result.radii >= radius
    # The splits are fixed, so the same records always give the same estimate.
    halves = np.random.default_rng(0).permuted(
        np.tile(np.arange(len(indices))[:, None] % 2.0, _SPLIT_COUNT), axis=0
    )
    selecting = np.hstack([halves, 1 - halves])
    # einsum stays on this thread, where `@` would wait for BLAS threads on a busy server.
    hits, counts = (np.einsum("ri,is->rs", mask, selecting) for mask in (is_hit, is_present))
    best, splits = _compute_scores(hits, counts).argmax(0), np.arange(selecting.shape[1])
    held_out_hits = is_hit.sum(1)[best] - hits[best, splits]
    held_out_counts = is_present.sum(1)[best] - counts[best, splits]
    return float(held_out_hits.sum() / max(held_out_counts.sum(), 1))


def _compute_scores(hits: Floats, counts: Floats) -> Floats:
    """Return the accuracies' lower confidence bounds, so a run on few images cannot win by luck."""
    counts = np.maximum(counts, 1)
    return np.where(hits > 0, compute_wilson_interval(hits / counts, counts)[0], 0)  # type: ignore[arg-type]
