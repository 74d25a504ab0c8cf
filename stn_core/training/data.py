"""Read a data set once, into the tensors that training indexes."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
import xxhash
from torch import Tensor

from stn_core.data.datasets import Dataset, as_dataset
from stn_core.errors import InputError
from stn_core.models.card import Card, Style
from stn_core.training.plan import Plan
from stn_core.training.tensor_file import TensorFile

# uint8 NCHW images, on the training device or on disk.
Images = Tensor | TensorFile

# A directory's pixels above this size are streamed from a temporary file.
MAX_RESIDENT_BYTES = 32 * 2**20
# CIFAR-10 at its own size is below this, and is in memory already.
_MAX_STANDARD_RESIDENT_BYTES = 160 * 2**20
_CHUNK_SIZE = 32


@dataclass(frozen=True)
class TrainingData:
    """The images to train on, and the images to measure the card's accuracy on.

    Attributes:
        style: Selects the augmentation.
        digest: A hash of the prepared training images and their labels.
        measured_on: A description of the validation images, for the card.
    """

    images: Images
    labels: Tensor
    style: Style
    digest: str
    validation_images: Images
    validation_labels: Tensor
    measured_on: str


def resolve_holdout(plan: Plan, dataset: Dataset) -> int:
    """Return `plan.holdout`, or a tenth of a directory that has no test set.

    Raises:
        InputError: Fewer than two images would be left for training.
    """
    needs_holdout = dataset.files and not plan.measure_on
    holdout = plan.holdout or (max(1, len(dataset) // 10) if needs_holdout else 0)
    if len(dataset) - holdout < 2:
        raise InputError(
            f"Expected at least 2 training images, got {len(dataset):,} less a holdout of "
            f"{holdout:,}."
        )
    return holdout


def load_training_data(
    plan: Plan,
    dataset: Dataset,
    card: Card,
    *,
    device: torch.device,
    data_dir: Path | None,
    cache_directory: Path,
    open_files: ExitStack,
) -> TrainingData:
    """Decode each training and validation image once.

    Args:
        plan: The run's plan, with its holdout resolved.
        dataset: The data set of `plan.data`.
        card: The card of the model to train, which gives the preprocessing and the classes.
        device: The training device.
        data_dir: Where the standard data sets are stored.
        cache_directory: Where to create the temporary files of images that are streamed.
        open_files: Owns those files. Closing it deletes them.

    Returns:
        The data. Its memory use does not grow with the size of a large directory.
    """

    def load_images(source: Dataset, indices: Sequence[int]) -> tuple[Images, Tensor, str]:
        labels = np.asarray(source.labels)[indices]
        digest, first_image = xxhash.xxh3_128(labels.tobytes()), source.pixels(0)
        limit = MAX_RESIDENT_BYTES if source.files else _MAX_STANDARD_RESIDENT_BYTES
        images: Images
        if len(indices) * first_image.size <= limit:
            images = torch.cat(list(_iter_pixel_chunks(source, indices, digest))).to(device)
        else:
            file = open_files.enter_context(TemporaryFile(dir=cache_directory))  # noqa: SIM115
            images = TensorFile(file, first_image.shape, torch.uint8, device)
            for chunk in _iter_pixel_chunks(source, indices, digest):
                images.append(chunk)
        return images, torch.from_numpy(labels).to(device), digest.hexdigest()

    order = list(range(len(dataset)))
    if dataset.files and plan.holdout:
        # A directory is sorted by class.
        order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0)).tolist()
    training_count = len(dataset) - plan.holdout
    if plan.holdout:
        validation_set, measured_on = dataset, "held-out training images"
        validation_order = order[training_count:]
    else:
        source = plan.measure_on or plan.data
        validation_set = as_dataset(
            source, card, match_classes=bool(plan.measure_on), data_dir=data_dir
        )
        measured_on = plan.measure_on or "the test set"
        validation_order = list(range(len(validation_set)))
    images, labels, digest = load_images(dataset, order[:training_count])
    validation = load_images(validation_set, validation_order)[:2]
    return TrainingData(images, labels, dataset.style, digest, *validation, measured_on)


def load_tensors(dataset: Dataset, device: torch.device) -> tuple[Tensor, Tensor]:
    """Read all of `dataset` onto `device`, as uint8 NCHW images and their labels."""
    chunks = _iter_pixel_chunks(dataset, range(len(dataset)), xxhash.xxh3_128())
    return torch.cat(list(chunks)).to(device), torch.tensor(np.asarray(dataset.labels)).to(device)


def _iter_pixel_chunks(
    dataset: Dataset, indices: Sequence[int], digest: xxhash.xxh3_128
) -> Iterator[Tensor]:
    """Yield the images as uint8 batches, and add them to `digest`. Files decode in parallel."""

    def read_pixels(index: int) -> np.ndarray:
        pixels = dataset.pixels(index)
        return pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels).astype(np.uint8)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(indices), _CHUNK_SIZE):
            map_images = pool.map if dataset.files else map
            chunk = np.stack(list(map_images(read_pixels, indices[start : start + _CHUNK_SIZE])))
            digest.update(chunk.tobytes())
            yield torch.from_numpy(chunk)
