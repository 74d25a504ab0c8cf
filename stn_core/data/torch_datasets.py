"""Adapt a torch Dataset or DataLoader of (image, label) items."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from torch.utils import data as torch_data

from stn_core.data.base import Dataset, LazyLabels, Pixels, Shape, scale_to_unit_range
from stn_core.data.class_names import match_class_names
from stn_core.data.images import open_image, read_model_pixels, read_pixels
from stn_core.errors import InputError
from stn_core.models.card import EXTERNAL_RECIPE, Card

_IMAGE_KEYS, _LABEL_KEYS = ("pixel_values", "image", "img"), ("label", "labels")
# These draw from the whole data set, so its own order is used.
_FULL_SAMPLERS = (
    torch_data.SequentialSampler,
    torch_data.RandomSampler,
    torch_data.WeightedRandomSampler,
)


def adapt_torch_dataset(data: Any, card: Card | None, shape: Shape | None) -> Dataset:
    """Wrap a data set without loading it into memory.

    A DataLoader gives the items that its sampler selects, through its `collate_fn`, in the data
    set's order. A source without random access is read once into a temporary file.

    Args:
        data: A Dataset, DataLoader, sequence or iterable of (image, label) items, or of dicts with
            "image" and "label". Images are anything that `read_image` takes.
        card: The model's card, which gives the preprocessing and the classes.
        shape: The input shape for a model without a card. None keeps the first image's shape.

    Returns:
        The data set, with lazily read images and labels.
    """
    is_loader = isinstance(data, torch_data.DataLoader)
    source = data.dataset if is_loader else data
    is_indexable = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if isinstance(source, torch_data.IterableDataset):
        is_indexable = False
    if not is_indexable and not isinstance(source, Iterable):
        raise InputError(
            "data must be a name, a directory, a Dataset or a DataLoader, "
            f"got {type(data).__name__}."
        )
    while isinstance(source, torch_data.Subset):
        source = source.dataset
    classes = card.classes if card else tuple(map(str, getattr(source, "classes", ())))
    label_map = _match_source_classes(source, card) if card else None
    prepare_image = _create_image_reader(card, shape)

    def prepare_item(item: tuple[Any, Any]) -> tuple[Pixels, int]:
        label = _validate_label(item[1], len(label_map or classes) if card else 0)
        return prepare_image(item[0]), label_map[label] if label_map else label

    if is_indexable:
        count, get_item = _index_items(data)

        @lru_cache(maxsize=4)  # an image and its label are usually read in turn
        def read_item(index: int) -> tuple[Pixels, int]:
            return prepare_item(get_item(int(index)))

        labels: Any = LazyLabels(count, lambda index: read_item(index)[1])
        read_item_pixels: Callable[[int], Pixels] = lambda index: read_item(index)[0]  # noqa: E731
    else:
        labels, read_item_pixels = _spool_items(map(prepare_item, _iter_items(data)))
    if len(labels) == 0:
        raise InputError("data must have at least one image, got an empty data set.")
    style = card.style if card else "photo"
    return Dataset(type(source).__name__, classes, style, labels, read_item_pixels)


def _create_image_reader(card: Card | None, shape: Shape | None) -> Callable[[Any], Pixels]:
    if card:
        return partial(read_model_pixels, card=card)
    if shape:
        return partial(read_pixels, shape=shape, style="photo")
    first_shape = None

    def read_at_original_size(image: Any) -> Pixels:
        nonlocal first_shape
        pixels = _convert_without_resizing(image)
        first_shape = first_shape or pixels.shape
        if pixels.shape != first_shape:
            raise InputError(
                f"Expected images of one shape, got {first_shape} and {pixels.shape}. "
                "Resize them in the data set's transform."
            )
        return pixels

    return read_at_original_size


def _match_source_classes(source: Any, card: Card) -> list[int] | None:
    """Map the labels of a data set that names its classes, such as an ImageFolder, by name."""
    names = getattr(source, "classes", None)
    has_named_classes = card.recipe != EXTERNAL_RECIPE or not "".join(card.classes).isdecimal()
    if not names or not has_named_classes or getattr(source, "target_transform", None):
        return None
    try:
        return match_class_names(list(map(str, names)), card.classes)
    except InputError:
        return None  # other names for the classes, so the labels are the model's indices


def _index_items(data: Any) -> tuple[int, Callable[[int], tuple[Any, Any]]]:
    if not isinstance(data, torch_data.DataLoader):
        return len(data), lambda index: _split_item(data[index])
    dataset: Any = data.dataset
    indices: Sequence[int] = range(len(dataset))
    if data.batch_size is None and data.batch_sampler is not None:
        indices = sorted({int(index) for batch in data.batch_sampler for index in batch})
    elif not isinstance(data.sampler, _FULL_SAMPLERS):
        indices = sorted(set(map(int, data.sampler)))

    def get_item(index: int) -> tuple[Any, Any]:
        item = dataset[indices[index]]
        if data.batch_sampler is None:
            return _split_item(data.collate_fn(item))
        images, labels = _split_item(data.collate_fn([item]))
        return images[0], labels[0]

    return len(indices), get_item


def _iter_items(data: Any) -> Iterator[tuple[Any, Any]]:
    for images, labels in map(_split_item, data):
        is_batch = getattr(images, "ndim", 0) == 4 or getattr(data, "batch_size", None)
        yield from zip(images, labels, strict=True) if is_batch else [(images, labels)]


def _spool_items(items: Iterable[tuple[Pixels, int]]) -> tuple[Any, Callable[[int], Pixels]]:
    """Write the images to an unlinked temporary file, and read them back by index."""
    file, lock, labels, shape = tempfile.TemporaryFile(), threading.Lock(), [], ()  # noqa: SIM115
    for pixels, label in items:
        file.write(scale_to_unit_range(pixels).data)
        labels.append(label)
        shape = pixels.shape

    def read_spooled_pixels(index: int) -> Pixels:
        pixels = np.empty(shape, np.float32)
        with lock:
            file.seek(index * pixels.nbytes)
            file.readinto(pixels.data)
        return pixels

    weakref.finalize(read_spooled_pixels, file.close)
    return np.array(labels, np.int64), read_spooled_pixels


def _split_item(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        images, labels = (
            [item[k] for k in keys if k in item] for keys in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        item = images[:1] + labels[:1]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"Expected (image, label) items in data, got {type(item).__name__}.")
    return item[0], item[1]


def _validate_label(label: Any, class_count: int) -> int:
    """`class_count` is 0 if it is unknown."""
    value = label.item() if np.prod(getattr(label, "shape", 0)) == 1 else label
    if not isinstance(value, int | float) or value % 1 or not 0 <= value < (class_count or np.inf):
        expected = f"from 0 to {class_count - 1}" if class_count else "of 0 or more"
        raise InputError(f"Expected each label to be a class index {expected}, got {label!r}.")
    return int(value)


def _convert_without_resizing(image: Any) -> Pixels:
    opened = open_image(image, min_size=2**31)
    if isinstance(opened, np.ndarray):
        return opened
    is_grayscale = getattr(image, "mode", "RGB") in ("1", "L", "I", "I;16", "F")
    return np.asarray(opened).transpose(2, 0, 1)[: 1 if is_grayscale else 3]
