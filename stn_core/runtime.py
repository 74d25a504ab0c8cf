"""Every process-wide side effect of the library, in one module."""

import ctypes
import gc
import logging
import math
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
# The files that hold the CPU quota and then its period, in cgroup v2 and v1.
_CPU_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
# Parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def block_telemetry_imports() -> None:
    """Disable the usage statistics of OpenVINO, NNCF and ONNX Runtime.

    The first two fall back to stubs if `openvino_telemetry` cannot be imported. Edits
    `sys.modules` and the environment.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


@contextmanager
def silence_library_output() -> Iterator[None]:
    """Within the block, discard warnings, log records and the output of Rich's global console.

    NNCF draws progress bars on standard output, where they would corrupt `--json`. OpenVINO's
    converter raises the root logger's level, which would hide all later warnings.
    """
    from rich import get_console

    console = get_console()
    was_quiet, disabled_level = console.quiet, logging.root.manager.disable
    root_level, console.quiet = logging.root.level, True
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        console.quiet = was_quiet
        logging.disable(disabled_level)
        logging.root.setLevel(root_level)


def add_working_directory_to_path() -> None:
    """Make modules in the working directory importable, like `python -m`. Edits `sys.path`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def disable_upload_spooling(max_upload_megabytes: int) -> None:
    """Stop Starlette from spooling uploads over 1 MB to a temporary file."""
    from starlette.formparsers import MultiPartParser

    MultiPartParser.spool_max_size = (max_upload_megabytes + 1) * 2**20


def freeze_garbage_collector() -> None:
    """Exclude all live objects from garbage collection.

    Streamlit runs a full collection after each script run, which takes 0.1 s with torch loaded.
    """
    gc.freeze()


@contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """Collect no garbage within a block of imports, and then freeze the objects that it created.

    Collections while importing torch, and over its objects at exit, take a quarter of its cost.
    """
    gc.disable()
    try:
        yield
    finally:
        freeze_garbage_collector()
        gc.enable()


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Within the block, make glibc's allocator reuse freed memory instead of unmapping it.

    Otherwise each training step takes a page fault for every 4 kB of its activations. `mallopt`
    ends glibc's adaptation of its thresholds, so the block leaves them at the adaptive maximum.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 2**16)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)


def configure_worker_thread(worker_index: int, worker_count: int) -> None:
    """Limit the calling thread to one torch thread, and pin it if there is a worker per core.

    This also sets torch's default for new threads to 1. Undo that with `set_thread_count`.
    """
    import torch

    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) == worker_count:
        # Linux often wakes two workers on one core, and takes milliseconds to migrate one.
        os.sched_setaffinity(0, {cores[worker_index]})
    torch.get_num_threads()  # triggers torch's lazy per-thread initialization
    torch.set_num_threads(1)


def set_thread_count(thread_count: int) -> None:
    """Set torch's intra-op thread count for the calling thread and for new threads."""
    import torch

    torch.set_num_threads(thread_count)


@cache
def limit_threads_to_cpu_quota() -> None:
    """Lower torch's thread count, once, to a container's CPU quota. torch counts host cores."""
    import torch

    if (quota := read_cpu_quota(_CGROUP_DIRECTORY)) < torch.get_num_threads():
        set_thread_count(math.ceil(quota))


def read_cpu_quota(cgroup_directory: Path) -> float:
    """Return the CPU quota in `cgroup_directory` in cores, or infinity if there is none."""
    for names in _CPU_QUOTA_FILES:
        if (cgroup_directory / names[0]).is_file():
            quota, period = " ".join((cgroup_directory / n).read_text() for n in names).split()
            return int(quota) / int(period) if quota.isdecimal() else math.inf
    return math.inf


@contextmanager
def set_cuda_tf32(enabled: bool) -> Iterator[None]:
    """Within the block, run float32 convolutions and matrix products on CUDA in TF32, or not."""
    import torch

    cudnn: Any = torch.backends.cudnn
    backends = [cudnn.conv, torch.backends.cuda.matmul]
    previous = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "tf32" if enabled else "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, previous, strict=True):
            backend.fp32_precision = precision
