"""Locations of the package's files, and atomic writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries app/ and pretrained/ inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "pretrained").is_dir() else _PACKAGE.parent
APP = _ROOT / "app"
PRETRAINED = _ROOT / "pretrained"


def get_data_directory(override: Path | None = None) -> Path:
    """Return the data set directory: `override`, $STN_DATA_DIR or the user's cache."""
    return Path(override or os.environ.get("STN_DATA_DIR") or user_cache_path("stn-explorer"))


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
