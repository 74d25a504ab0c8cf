"""The models and test sets that the server loads once and all visitors share."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, TypeVar

import streamlit as st

import stn_core as stn
from stn_core.data.base import Dataset
from stn_core.data.datasets import STANDARD_DATASETS, load_standard_dataset
from stn_core.errors import InputError
from stn_core.models.card import Card, read_card, shipped_models
from stn_core.paths import PRETRAINED
from stn_core.server_config import load_custom_models, loading
from stn_ui import markup
from stn_ui.frames import FrameTimer, check_for_rerun

if TYPE_CHECKING:
    from stn_core.models.base import BaseClassifier
    from stn_core.sampling.sampler import Sampler

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_COMPUTE_SLOT_COUNT = 2
_COMPUTE_SLOTS = threading.Semaphore(_COMPUTE_SLOT_COUNT)


@cache
def list_model_names() -> list[str]:
    """Return the only names that a visitor can choose: custom models first, then STN's."""
    pretrained = sorted(shipped_models(), key=lambda name: not name.endswith("-stn"))
    return [*load_custom_models(), *pretrained]


@cache
def get_card(name: str) -> Card:
    """Return the card of the served model `name`."""
    custom = load_custom_models()
    return custom[name].card if name in custom else read_card(PRETRAINED / name)


def find_model_by_sha256(sha256: str) -> str | None:
    """Return the name of the served model whose weights have this digest, if there is one."""
    return next((name for name in list_model_names() if get_card(name).sha256 == sha256), None)


def can_be_smoothed(name: str) -> bool:
    """Return False for the small pretrained models that were trained without noise."""
    return is_large(name) or name in load_custom_models() or get_card(name).sigma_range[1] > 0


def is_large(name: str) -> bool:
    """Return whether votes may be slow, which holds for every model but a small ConvNet."""
    return not get_card(name).layers


def _wait_with_progress(
    future: Future[Result], get_progress: Callable[[], tuple[str, float | None]]
) -> Result:
    """Wait for `future`, showing a text and a fraction. A rerun ends the wait, but not the work."""
    start_time = time.monotonic()
    if wait([future], _POLL_SECONDS).not_done:
        slot, shown, timer = st.empty(), "", FrameTimer(_POLL_SECONDS, delay=0)
        try:
            while not future.done():
                text, fraction = get_progress()
                html = markup.format_progress(
                    f"{text}. Waiting for {time.monotonic() - start_time:.0f} s.", fraction
                )
                if timer.request_frame() and html != shown:
                    slot.html(shown := html)
                wait([future], _POLL_SECONDS)
        finally:
            slot.empty()
    return future.result()


def _wait_for_model(name: str, future: Future[Result]) -> Result:
    base, download = get_card(name).base, None
    if base and not future.done():
        from stn_core.models.download import start_backbone_download

        download = start_backbone_download(base)

    def get_progress() -> tuple[str, float | None]:
        if download is None or download.wait(0):
            note = (
                ". Its first use also tunes it to this processor, in about 20 s"
                if is_large(name)
                else ""
            )
            return f"Loading the model{note}", None
        if not download.total_bytes:
            return "Downloading this model, once", None
        done, total = download.downloaded_bytes, download.total_bytes
        text = f"Downloading this model, once: {done / 1e6:.0f} of {total / 1e6:.0f} MB"
        return text, done / total

    return _wait_with_progress(future, get_progress)


def get_model(name: str) -> "BaseClassifier":
    """Return the served model `name`, showing progress at this position while it loads."""
    return _wait_for_model(name, loading.start_loading_model(name))


def get_model_sampler(name: str) -> "Sampler":
    """Like `get_model`, for the model's sampler on the server's device."""
    return _wait_for_model(name, loading.start_loading_sampler(name))


def preload_model(name: str) -> None:
    """Start loading `name` in the background, unless that would need a download."""
    from stn_core.models.download import is_backbone_cached

    base = get_card(name).base
    if base is None or is_backbone_cached(base):
        loading.start_loading_sampler(name)


def get_throughput(name: str) -> float:
    """Return the votes per second of `name` on this machine, measured once."""
    return loading.start_once(("throughput", name), get_model_sampler(name).measure_rate).result()


@contextmanager
def acquire_compute_slot() -> Iterator[None]:
    """Wait until fewer than `_COMPUTE_SLOT_COUNT` visitors run heavy work outside the sampler."""
    while not _COMPUTE_SLOTS.acquire(timeout=_POLL_SECONDS):
        check_for_rerun()
    try:
        yield
    finally:
        _COMPUTE_SLOTS.release()


def preload_test_set(data: str) -> Future[Dataset]:
    """Start opening the local test set of "mnist" or "cifar10"."""
    load = partial(load_standard_dataset, data, train=False, download=False)
    return loading.start_once(("test set", data), load)


def get_local_test_set(data: str) -> Dataset | None:
    """Return the test set of "mnist" or "cifar10", or None if it has not been downloaded."""
    try:
        return _wait_with_progress(preload_test_set(data), lambda: ("Opening the test set", None))
    except InputError:
        return None


def download_test_set(data: str) -> Dataset:
    """Download the test set of "mnist" or "cifar10", once for all visitors, and return it."""

    def download_files() -> None:
        load_standard_dataset(data, train=False, download=True)

    text = f"Downloading {STANDARD_DATASETS[data]}, once"
    _wait_with_progress(
        loading.start_once(("download", data), download_files), lambda: (text, None)
    )
    dataset = get_local_test_set(data)
    assert dataset is not None
    return dataset


def prefetch_records(budget: int) -> None:
    """Compute the pretrained records' radii in the background, ahead of any control.

    That covers every bound at `budget`, and every other budget with the tightest bound.
    """

    def read_records() -> None:
        from stn_core.certificates.radii import BOUNDS
        from stn_core.evaluation.curves import get_largest_recorded_n
        from stn_core.evaluation.pretrained_records import list_recorded_models

        runs = [run for name in list_recorded_models() for run in stn.shipped_runs(name)]
        for run in runs:
            for n in run.budgets:
                stn.certified_radii(run, n=n, bound="best")
        for bound, run in product(("renyi", "pixeldp"), runs):
            if bound in BOUNDS[run.noise]:
                stn.certified_radii(run, n=get_largest_recorded_n(run, budget), bound=bound)

    loading.start_once(("records", "pretrained"), read_records)
