"""Compiled int8 models on disk. Each is one safetensors file, so loading one unpickles nothing."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import xxhash
from filelock import FileLock
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from torch import Tensor

from stn_core.paths import write_atomically

_MAX_CACHE_BYTES = 2**31


@dataclass(frozen=True)
class CompiledEntry:
    """A compiled int8 model.

    Attributes:
        blob: OpenVINO's export of the compiled model, as uint8.
        identifier: As in `Int8Model`.
        relative_error: As in `Int8Model`.
        probe_scores: The float32 module's scores on a fixed input, which detect changed code.
    """

    blob: Tensor
    identifier: str
    relative_error: float
    probe_scores: Tensor


def get_cache_directory() -> Path:
    """Return the directory of compiled models. Deleting it costs only their recompilation."""
    return user_cache_path("stn-explorer") / "int8"


def get_or_create_entry(
    key: str, is_current: Callable[[CompiledEntry], bool], create: Callable[[], CompiledEntry]
) -> CompiledEntry:
    """Read the entry for `key`, or create and store it.

    Concurrent processes create an entry once. If the cache is not writable, nothing is stored.

    Args:
        key: Everything that the entry depends on.
        is_current: Rejects an entry that is stale although its key matches.
        create: Called if the entry is missing, corrupt or stale.
    """
    path = get_cache_directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"
    lock = FileLock(path.with_name("lock"))
    if (entry := _read_entry(path)) and is_current(entry):
        return entry
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError:
        return create()
    try:
        if (entry := _read_entry(path)) is None or not is_current(entry):
            entry = create()
            with suppress(OSError):
                _write_entry(path, entry)
                _delete_least_recently_used(path.parent)
        return entry
    finally:
        lock.release()


def _read_entry(path: Path) -> CompiledEntry | None:
    try:
        with safe_open(path, "pt") as file:
            metadata, blob = file.metadata(), file.get_tensor("blob")
            if metadata["checksum"] != xxhash.xxh3_128_hexdigest(blob.numpy()):
                return None
            entry = CompiledEntry(
                blob,
                metadata["identifier"],
                float(metadata["relative_error"]),
                file.get_tensor("probe_scores"),
            )
    except (OSError, SafetensorError, KeyError, ValueError):
        return None
    with suppress(OSError):
        os.utime(path)
    return entry


def _write_entry(path: Path, entry: CompiledEntry) -> None:
    metadata = {
        "checksum": xxhash.xxh3_128_hexdigest(entry.blob.numpy().data),
        "identifier": entry.identifier,
        "relative_error": repr(entry.relative_error),
    }
    tensors = {"blob": entry.blob, "probe_scores": entry.probe_scores.contiguous()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, metadata))


def _delete_least_recently_used(directory: Path) -> None:
    """Keep the newest entry, and older ones up to a total of `_MAX_CACHE_BYTES`."""
    paths = sorted(directory.glob("*.safetensors"), key=lambda path: -path.stat().st_mtime)
    total_bytes = 0
    for index, path in enumerate(paths):
        total_bytes += path.stat().st_size
        if index > 0 and total_bytes > _MAX_CACHE_BYTES:
            path.unlink()
