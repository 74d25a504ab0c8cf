"""The output directory of a run: one writer at a time, and no file of anyone else replaced."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stn_core.errors import InputError
from stn_core.models.card import CARD_FILE, CHECKPOINT_FILE, WEIGHTS_FILE, Card
from stn_core.models.finetuned_config import BACKBONE_DIRECTORY
from stn_core.models.storage import save_model
from stn_core.training.checkpoint import Checkpoint, read_checkpoint

FEATURES_FILE = "features.cache"
_LOCK_FILE = ".train.lock"


@contextmanager
def open_output_directory(directory: Path) -> Iterator[Checkpoint | None]:
    """Create and lock `directory`. A new one is removed again if the run leaves nothing in it.

    Yields:
        The checkpoint of the unfinished run in it, if any.

    Raises:
        InputError: It is in use, it has a file that the run would replace, or the disk is full.
    """
    if directory.is_file():
        raise InputError(f"out must be a directory, got the file {directory}.")
    is_new = not directory.exists()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _lock_directory(directory):
            yield _check_content(directory)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Free some disk space, then repeat "
            "the command to resume."
        ) from None
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    lock = FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another training run is writing to {directory}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes the file on release instead
            Path(lock.lock_file).unlink()
        lock.release()


def _check_content(directory: Path) -> Checkpoint | None:
    if (directory / CARD_FILE).exists():
        raise InputError(f"{directory} holds a finished model. Choose another output directory.")
    checkpoint = read_checkpoint(directory)
    reserved_names = [] if checkpoint else [BACKBONE_DIRECTORY, FEATURES_FILE]
    if not (checkpoint and checkpoint.is_complete):
        reserved_names.append(WEIGHTS_FILE)
    for name in reserved_names:
        if (directory / name).exists():
            raise _create_overwrite_error(directory / name)
    return checkpoint


def _create_overwrite_error(path: Path) -> InputError:
    return InputError(
        f"{path} is not from this run, and would be overwritten. Move it, or choose another "
        "output directory."
    )


def write_final_model(directory: Path, weights: bytes, card: Card) -> None:
    """Write the model's files, then delete the files that only an unfinished run needs.

    Args:
        directory: A directory that `open_output_directory` holds.
        weights: The content of the weights file.
        card: The model's card.
    """
    path = directory / WEIGHTS_FILE
    if path.exists() and path.read_bytes() != weights:
        raise _create_overwrite_error(path)
    save_model(directory, weights, card)
    for name in (FEATURES_FILE, CHECKPOINT_FILE):
        (directory / name).unlink(missing_ok=True)
