"""Download backbone weights from the hub, once per process, without importing torch."""

import hashlib
import threading
from concurrent import futures
from pathlib import Path
from typing import Any

from stn_core.errors import InputError
from stn_core.models.backbones import get_backbone_spec
from stn_core.models.card import BackboneConfig

_FILE_NAME = "model.safetensors"


class BackboneDownload:
    """A download on its own thread, which callers poll.

    The thread runs none of a caller's code, so an exception in a caller, such as a Streamlit
    rerun, cannot interrupt it.

    Attributes:
        downloaded_bytes: The bytes received so far.
        total_bytes: The file's size, or 0 until the hub has reported it.
    """

    def __init__(self, backbone: BackboneConfig) -> None:
        self.downloaded_bytes = self.total_bytes = 0
        self._future: futures.Future[Path] = futures.Future()
        if path := _find_cached_file(backbone):
            self._future.set_result(path)
        else:
            threading.Thread(target=self._download_file, args=[backbone], daemon=True).start()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds, and return whether the download has succeeded or failed."""
        return bool(futures.wait([self._future], timeout).done)

    def result(self) -> Path:
        """Wait for the file and return its path, or raise InputError if the download failed."""
        return self._future.result()

    def _download_file(self, backbone: BackboneConfig) -> None:
        repository = f"timm/{backbone.name}"
        try:
            import huggingface_hub

            path = huggingface_hub.hf_hub_download(
                repository,
                _FILE_NAME,
                revision=get_backbone_spec(backbone.name).revision,
                tqdm_class=_create_progress_class(self),
            )
        except Exception as cause:  # the HTTP and Xet clients have no common exception class
            advice = "Check the connection, or choose another model."
            if getattr(cause, "errno", None) and not isinstance(cause, ConnectionError):
                advice = f"The cache cannot be written: {cause.strerror}."  # type: ignore[attr-defined]
            error = InputError(
                f"This model needs one download from huggingface.co ({repository}), which failed. "
                + advice
            )
            error.__cause__ = cause
            self._future.set_exception(error)
        else:
            self._future.set_result(Path(path))


_DOWNLOADS: dict[str, BackboneDownload] = {}
_DOWNLOADS_LOCK = threading.Lock()


def start_backbone_download(backbone: BackboneConfig) -> BackboneDownload:
    """Join the download in progress, or start one unless the file is cached. Does not block.

    Args:
        backbone: A card's `base`.

    Returns:
        The download. After a failure, the next call tries again.
    """
    with _DOWNLOADS_LOCK:
        if backbone.name not in _DOWNLOADS or _DOWNLOADS[backbone.name].wait(0):
            _DOWNLOADS[backbone.name] = BackboneDownload(backbone)
        return _DOWNLOADS[backbone.name]


def is_backbone_cached(backbone: BackboneConfig) -> bool:
    """Check, without the network, whether the hub's cache has the weights of `backbone`."""
    return _find_cached_file(backbone) is not None


def get_verified_backbone_path(backbone: BackboneConfig) -> Path:
    """Download the weights if necessary, and verify them.

    Args:
        backbone: A card's `base`.

    Returns:
        The path of a file whose SHA-256 is `backbone.sha256`.
    """
    path = start_backbone_download(backbone).result()
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != backbone.sha256:
            raise InputError(
                f"The download of timm/{backbone.name} is not the file that this model was made "
                f"from. Remove it with `hf cache rm model/timm/{backbone.name}`, and try again."
            )
    return path


def _find_cached_file(backbone: BackboneConfig) -> Path | None:
    import huggingface_hub

    revision = get_backbone_spec(backbone.name).revision
    path = huggingface_hub.try_to_load_from_cache(
        f"timm/{backbone.name}", _FILE_NAME, revision=revision
    )
    return Path(path) if isinstance(path, str) else None


def _create_progress_class(download: BackboneDownload) -> type[Any]:
    # Unlike tqdm's own class, the hub's accepts the arguments of every hub version.
    from huggingface_hub.utils.tqdm import tqdm

    class ProgressBar(tqdm):
        """Counts bytes even when it is disabled, which it is without a terminal."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]
            self.byte_count = options.get("initial") or 0
            download.total_bytes = options.get("total") or download.total_bytes

        def update(self, n: float | None = 1) -> bool | None:
            self.byte_count += int(n or 0)
            # The Xet client has one bar for bytes received and one for bytes written.
            largest_count = max(download.downloaded_bytes, self.byte_count)
            download.downloaded_bytes = min(largest_count, download.total_bytes)
            return super().update(n or 0)

    return ProgressBar
