"""Data sets in a directory that has one subdirectory of images per class."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from stn_core.data.arrays import NPY_MAGIC, is_image_shape, read_npy_header
from stn_core.data.base import Dataset, Pixels, Shape
from stn_core.data.class_names import match_class_names
from stn_core.data.decode import FORMATS, SUFFIXES
from stn_core.data.images import read_pixels
from stn_core.data.text import decode_text
from stn_core.errors import InputError
from stn_core.models.card import ResizeConfig, Style

_LOGGER = logging.getLogger(__name__)
# Sidecar files and thumbnails of macOS, Synology and Jupyter, and Git's internal files.
_METADATA_PREFIXES = ("._", "__MACOSX", "@eaDir", ".ipynb_checkpoints", ".git")
_UNSUPPORTED_SUFFIXES = (
    "arw cr2 cr3 dcm dng eps exr hdr ico j2k jp2 jxl nef orf pcx psd qoi raf raw rw2 svg tga"
).split()


def load_directory_dataset(
    root: Path,
    shape: Shape,
    style: Style,
    classes: Sequence[str] = (),
    resize: ResizeConfig | None = None,
) -> Dataset:
    """List the images under `root`, at any depth and through symbolic links.

    An image that cannot be used is logged as a warning with the reason.

    Args:
        root: The directory of class directories.
        shape: The shape to prepare each image at.
        style: Whether to prepare the images as digits or as photos.
        classes: The model's class names, for `match_class_names`. If empty, the directory
            names are the classes.
        resize: How to resize a photo.

    Returns:
        The data set in the order of the paths. Images are read on access.
    """
    paths = list_image_files(root)
    directories = [_decode_name(path.partition("/")[0]) for path in paths]
    names = sorted(set(directories))
    indices = match_class_names(names, classes) if classes else range(len(names))
    label_by_name = dict(zip(names, indices, strict=True))
    files = [os.fsencode(path).decode(errors="backslashreplace") for path in paths]
    name = _decode_name(root.resolve().name)

    def read_file_pixels(index: int) -> Pixels:
        try:
            return read_pixels(root / paths[index], shape, style, resize)
        except InputError as error:
            raise InputError(f"{root / files[index]}: {error}") from None

    labels = np.array([label_by_name[directory] for directory in directories], dtype=np.int64)
    return Dataset(name, tuple(classes or names), style, labels, read_file_pixels, files)


def list_image_files(root: Path, *, warn: bool = True) -> list[str]:
    """Find the images in the class directories of `root`.

    Args:
        root: The directory of class directories.
        warn: Whether to log the images that are skipped.

    Returns:
        Sorted POSIX paths relative to `root`.
    """
    if not root.is_dir():
        raise InputError(
            f"Expected mnist, cifar10 or a directory of class directories, got {str(root)!r}."
        )
    paths: list[str] = []
    skipped: dict[str, list[str]] = {}
    for path in sorted(_walk_files(root, "", frozenset())):
        if not (support := _detect_image(root, path)):
            continue
        if path.startswith(".") or "/." in path:
            skipped.setdefault("hidden", []).append(path)
        elif "/" not in path:
            skipped.setdefault("not in a class directory", []).append(path)
        elif support == "unsupported":
            skipped.setdefault("unsupported format", []).append(path)
        else:
            paths.append(path)
    for reason, examples in skipped.items() if warn else ():
        message = "Warning: skipped %d image(s) in %s (%s), such as %r."
        _LOGGER.warning(message, len(examples), root, reason, examples[0])
    if not paths:
        raise InputError(f"{root} has no images in class directories, such as {root}/cat/1.jpg.")
    return paths


def _walk_files(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Yield relative file paths. `ancestors` has the resolved parents, to stop at link cycles."""
    if (resolved := directory.resolve()) in ancestors:
        return
    try:
        entries = list(os.scandir(directory))
    except OSError as error:
        raise InputError(f"The directory {directory} cannot be read: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith(_METADATA_PREFIXES):
            continue
        if entry.is_dir():
            yield from _walk_files(Path(entry), f"{prefix}{entry.name}/", ancestors | {resolved})
        elif entry.is_file():
            yield prefix + entry.name
        elif entry.is_symlink():
            raise InputError(f"{entry.path} is a symbolic link whose target is missing.")


def _detect_image(root: Path, path: str) -> Literal["supported", "unsupported"] | None:
    """Classify a file by its suffix, or by its content if the suffix is not an image's."""
    suffix = path.rpartition(".")[2].lower()
    if suffix in SUFFIXES:
        return "supported"
    if suffix in _UNSUPPORTED_SUFFIXES:
        return "unsupported"
    with (root / path).open("rb") as file:
        try:
            if file.peek().startswith(NPY_MAGIC):
                return "supported" if is_image_shape(read_npy_header(file)[0]) else None
            Image.open(file, formats=FORMATS)
        except Image.DecompressionBombError:
            pass  # reading it reports the size limit
        except (OSError, ValueError):
            return None
    return "supported"


def _decode_name(name: str) -> str:
    """Decode a file name that is not UTF-8, as a ZIP archive from Windows produces."""
    content = os.fsencode(name)
    return name if content.decode(errors="replace") == name else decode_text(content)
