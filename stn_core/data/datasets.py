"""Open any supported data source as a Dataset."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stn_core.data.base import Dataset, Pixels, Shape
from stn_core.errors import InputError
from stn_core.models.card import Card
from stn_core.paths import get_data_directory

__all__ = ["STANDARD_DATASETS", "Dataset", "Pixels", "as_dataset", "load_standard_dataset"]

STANDARD_DATASETS = {"mnist": "MNIST", "cifar10": "CIFAR-10"}


def as_dataset(
    data: Any,
    card: Card | None = None,
    *,
    shape: Shape | None = None,
    train: bool = False,
    match_classes: bool = True,
    data_dir: Path | None = None,
) -> Dataset:
    """Open a data source as a model's inputs and class indices. Images are read on access.

    Args:
        data: "mnist", "cifar10", a directory of class directories, a torch Dataset or DataLoader
            of (image, label) items with pixels in [0, 1] or uint8, or a Dataset of this package.
        card: The model's card, which gives the input shape, the preprocessing and the classes.
        shape: The input shape for a model without a card. A directory needs `card` or `shape`.
        train: For "mnist" and "cifar10", whether to open the training set instead of the test set.
        match_classes: False keeps the classes of a directory or a standard data set, for training
            a new head.
        data_dir: Where the standard data sets are stored.

    Returns:
        The data set.
    """
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | os.PathLike):
        from stn_core.data.torch_datasets import adapt_torch_dataset

        return adapt_torch_dataset(data, card, shape)
    if isinstance(data, str) and data in STANDARD_DATASETS:
        dataset = load_standard_dataset(data, train=train, data_dir=data_dir)
        return _adapt_standard_dataset(dataset, card, match_classes) if card else dataset
    from stn_core.data.directories import load_directory_dataset

    if card:
        classes = card.classes if match_classes else ()
        return load_directory_dataset(
            Path(data), card.input_shape, card.style, classes, card.resize
        )
    if shape is None:
        raise InputError(
            f"The input shape is needed to read the directory {data} for a model without a card. "
            "Load the model with load_model, or pass a torch Dataset."
        )
    return load_directory_dataset(Path(data), shape, "photo")


def _adapt_standard_dataset(dataset: Dataset, card: Card, match_classes: bool) -> Dataset:
    """Check the classes, and resize the images to the model's input."""
    from stn_core.data.images import read_model_pixels

    indices = tuple(map(str, range(len(dataset.classes))))
    shape = dataset.pixels(0).shape
    is_input_smaller = np.less(card.input_shape, shape).any()
    if match_classes and (is_input_smaller or card.classes not in (dataset.classes, indices)):
        raise InputError(
            f"{card.name} has another size or classes, and cannot classify {dataset.name}: "
            f"expected an input of at least {shape} and the classes {', '.join(dataset.classes)}."
        )
    if shape == card.input_shape:
        return dataset
    return replace(dataset, pixels=lambda index: read_model_pixels(dataset.pixels(index), card))


def load_standard_dataset(
    name: str, *, train: bool, data_dir: Path | None = None, download: bool = True
) -> Dataset:
    """Load MNIST or CIFAR-10 into memory.

    Args:
        name: "mnist" or "cifar10".
        train: Whether to load the training set instead of the test set.
        data_dir: Where the data sets are stored. None uses `get_data_directory`.
        download: Whether to download a missing data set.

    Returns:
        The data set in its published order. Its `pixels` also takes a slice or an index array.
    """
    from torchvision import datasets

    root = get_data_directory(data_dir)
    dataset_class = datasets.MNIST if name == "mnist" else datasets.CIFAR10
    try:
        loaded = dataset_class(root, train=train, download=download)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{STANDARD_DATASETS[name]} is not in the data directory and could not be downloaded. "
            "Connect to the internet, or set STN_DATA_DIR to a directory that has it."
        ) from error
    images, labels = np.asarray(loaded.data), np.asarray(loaded.targets, dtype=np.int64)
    if name == "mnist":
        return Dataset(name, tuple("0123456789"), "digit", labels, images[:, None].__getitem__)
    channels_first = images.transpose(0, 3, 1, 2)
    return Dataset(name, tuple(loaded.classes), "photo", labels, channels_first.__getitem__)
