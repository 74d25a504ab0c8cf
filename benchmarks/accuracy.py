"""Compares a model's accuracy in int8 and in float32, on the same noisy photos."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from stn_core.data.base import Dataset
from stn_core.data.datasets import as_dataset
from stn_core.data.images import to_input_tensor
from stn_core.models.base import BaseClassifier
from stn_core.paths import get_data_directory
from stn_core.sampling.sampler import SampleRequest, get_sampler
from stn_core.validation import Precision

_PHOTOS_PER_CHUNK = 100
HEADER = ["Network", "σ", "Photos × draws", "float32", "int8", "Change in points (95% interval)"]


def get_photo_directory() -> Path:
    """Return the directory of test photos, which has a subdirectory for each WordNet id."""
    return get_data_directory() / "photos" / "test"


def compare_accuracy(
    name: str, model: BaseClassifier, sigma: float, *, stride: int = 1, draw_count: int = 1
) -> list[list[str]]:
    """Measure the accuracy of one noisy draw in both precisions.

    Args:
        name: The row's label.
        model: An ImageNet classifier.
        sigma: Standard deviation of the noise.
        stride: Use every `stride`-th photo.
        draw_count: The number of draws to average for each photo.

    Returns:
        One row for `HEADER`, or none if the photos are missing.
    """
    if not get_photo_directory().is_dir():
        print(f"Skipping the accuracy of {name}: there is no {get_photo_directory()}.")
        return []
    dataset = as_dataset(get_photo_directory(), model.card)
    indices = range(0, len(dataset), stride)
    baseline = _measure_accuracies(model, "float32", dataset, indices, sigma, draw_count)
    quantized = _measure_accuracies(model, "int8", dataset, indices, sigma, draw_count)
    changes = 100 * (quantized - baseline)
    margin = 1.96 * changes.std(ddof=1) / np.sqrt(len(changes))
    sample_size = f"{len(indices)} × {draw_count}"
    accuracies = [f"{values.mean():.1%}" for values in (baseline, quantized)]
    return [[name, f"{sigma:g}", sample_size, *accuracies, f"{changes.mean():+.1f} ± {margin:.1f}"]]


def _measure_accuracies(
    model: BaseClassifier,
    precision: Precision,
    dataset: Dataset,
    indices: range,
    sigma: float,
    draw_count: int,
) -> NDArray[np.float64]:
    """Return the fraction of correct votes for each photo, whose index is its seed."""
    sampler = get_sampler(model, model.card.input_shape, precision=precision, device="cpu")
    predictions = []
    for start in range(0, len(indices), _PHOTOS_PER_CHUNK):
        requests = [
            SampleRequest(to_input_tensor(dataset.pixels(i)), sigma, "gaussian", i, 0, draw_count)
            for i in indices[start : start + _PHOTOS_PER_CHUNK]
        ]
        noisy_copies = torch.cat([sampler.sample_noisy_copies(request) for request in requests])
        predictions += sampler.predict_base_labels(noisy_copies)
    labels = np.array([dataset.labels[i] for i in indices])
    accuracies: NDArray[np.float64] = np.mean(
        np.reshape(predictions, (-1, draw_count)) == labels[:, None], axis=1
    )
    return accuracies
