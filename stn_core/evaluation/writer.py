"""Turn an evaluation's votes into rows, and keep track of the rows that exist."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import Floats, compute_fixed_bounds
from stn_core.certificates.radii import compute_unit_radii
from stn_core.data.base import Dataset, Pixels, hash_pixels
from stn_core.errors import InputError
from stn_core.evaluation.executors import Task, VotingPlan, WindowCounts
from stn_core.evaluation.records import escape_cell, format_counts
from stn_core.sampling.noise import derive_seed


class ResultGrid:
    """The result for each selected image at each σ.

    Attributes:
        indices: The selected images' indices in the data set.
        sigmas: The values of σ.
        radii: Shape (images, σ): the radius, −1 unless correct, or NaN while there is no row.
        is_base_correct: For each image, whether the base classifier is correct without noise.
    """

    def __init__(self, indices: Sequence[int], sigmas: Sequence[float]) -> None:
        self.indices, self.sigmas = np.array(indices), list(sigmas)
        self.radii: Floats = np.full((len(indices), len(sigmas)), np.nan)
        self.is_base_correct = np.zeros(len(indices), bool)

    def add_rows(self, values: Mapping[str, Sequence[object]]) -> None:
        """Store rows, given as the values of their columns."""
        rows = np.searchsorted(self.indices, np.asarray(values["idx"]))
        columns = [self.sigmas.index(sigma) for sigma in np.asarray(values["sigma"]).tolist()]
        labels = np.asarray(values["label"])
        radii = np.asarray(values["radius"], dtype=float)
        self.radii[rows, columns] = np.where(labels == values["predict"], radii, -1)
        if values["base_predict"]:
            self.is_base_correct[rows] = labels == values["base_predict"]

    def count_rows(self) -> int:
        """Return the number of rows stored."""
        return int(np.isfinite(self.radii).sum())

    def iter_missing_tasks(self, dataset: Dataset, seed: int, num_classes: int) -> Iterator[Task]:
        """Yield a task for each missing row. Each image is read once, and has its own seed."""
        for row, idx in enumerate(map(int, self.indices)):
            if len(missing := np.flatnonzero(np.isnan(self.radii[row]))) == 0:
                continue
            pixels, label = dataset.pixels(idx), int(dataset.labels[idx])
            if label >= num_classes:
                raise InputError(
                    f"Expected labels from 0 to {num_classes - 1}, the model's classes, "
                    f"got {label} for image {idx}."
                )
            image_hash, image_seed = compute_hash_cell(pixels), derive_seed(seed, idx)
            for column in missing:
                yield Task(idx, label, image_hash, pixels, self.sigmas[column], image_seed)


def build_columns(
    tasks: Sequence[Task],
    result: WindowCounts,
    dataset: Dataset,
    plan: VotingPlan,
    confidence: float,
    count_columns: Sequence[str],
) -> dict[str, Sequence[object]]:
    """Certify a window's votes. Each row is a certificate at `confidence`.

    Args:
        tasks: The window's tasks.
        result: Their votes.
        dataset: The source of file and class names.
        plan: The plan that the votes were sampled by.
        confidence: One minus each row's failure rate.
        count_columns: The column for each checkpoint of `result.counts`.

    Returns:
        The cells of each column that varies between rows, with text escaped.
    """
    counts = result.counts[:, -1]
    vote_counts = counts.sum(1)
    if plan.radius_test:
        bounds, bound = plan.radius_test.compute_bounds(counts), plan.radius_test.bound
    else:
        c1, c2 = get_top_two_counts(counts)
        bounds, bound = compute_fixed_bounds(c1, c2, vote_counts, confidence), "best"
    labels, sigmas = [task.label for task in tasks], [task.sigma for task in tasks]
    predictions = np.where(bounds.certified, counts.argmax(1), -1)
    radii = np.floor(1e6 * np.array(sigmas) * compute_unit_radii(bounds, plan.noise, bound)) / 1e6
    costs = vote_counts + plan.pilot_size
    return {
        "idx": [task.idx for task in tasks],
        "label": labels,
        "predict": predictions.tolist(),
        "radius": _format_numbers(radii, "{:.6f}"),
        "correct": (predictions == labels).astype(int).tolist(),
        "time": _format_numbers(result.seconds * costs / costs.sum(), "{:.4f}"),
        "sigma": sigmas,
        "file": [get_file_cell(dataset, task.idx) for task in tasks],
        "class": [escape_cell(_get_class_name(dataset, label)) for label in labels],
        "image_hash": [task.image_hash for task in tasks],
        "base_predict": result.base_predictions,
        "votes": vote_counts.tolist(),
        **{name: format_counts(result.counts[:, i]) for i, name in enumerate(count_columns)},
    }


def _format_numbers(values: ArrayLike, template: str) -> list[str]:
    return list(map(template.format, np.asarray(values).tolist()))


def compute_hash_cell(pixels: Pixels) -> str:
    """Return the `image_hash` cell: 48 bits, after a letter so that it never reads as a number."""
    return f"h{hash_pixels(pixels)[:12]}"


def get_file_cell(dataset: Dataset, idx: int) -> str:
    """Return the `file` cell of the image at `idx`."""
    return escape_cell(dataset.files[idx]) if dataset.files else ""


def _get_class_name(dataset: Dataset, label: int) -> str:
    return dataset.classes[label] if label < len(dataset.classes) else str(label)
