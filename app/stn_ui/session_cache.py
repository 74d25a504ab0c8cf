"""Each visitor's cached votes and attack results, limited in bytes."""

import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import streamlit as st
from cachetools import LRUCache

from stn_core.data.base import Pixels, hash_pixels
from stn_core.data.images import to_input_tensor
from stn_core.server_config import get_server_config
from stn_core.validation import Noise
from stn_ui import resources

if TYPE_CHECKING:
    from stn_core.vote_cache import VoteCache

MAX_SESSION_BYTES = 32 * 10**6
_BYTES_PER_VALUE = 4  # votes are int32, and images are float32
Result = TypeVar("Result")


@dataclass(frozen=True)
class _SessionCache:
    """`entries` holds (result, size in bytes). Two script runs of a session can overlap."""

    entries: LRUCache[Hashable, tuple[Any, int]] = field(
        default_factory=lambda: LRUCache(MAX_SESSION_BYTES, getsizeof=lambda entry: entry[1])
    )
    lock: threading.Lock = field(default_factory=threading.Lock)


def _get_session_cache() -> _SessionCache:
    cache: _SessionCache = st.session_state.setdefault("results", _SessionCache())
    return cache


def estimate_size(value: object) -> int:
    """Estimate the bytes in `value`, following containers and dataclasses down to their arrays."""
    if is_dataclass(value):
        return estimate_size(vars(value))
    if isinstance(value, Mapping):
        return estimate_size(list(value.items()))
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + sum(map(estimate_size, value))
    return max(sys.getsizeof(value), int(getattr(value, "nbytes", 0)))


def get_or_compute(key: Hashable, compute: Callable[[], Result], size: int | None = None) -> Result:
    """Return the result that is cached under `key`, or call `compute` and cache its result.

    Args:
        key: Everything that the result depends on.
        compute: Computes the result.
        size: The most bytes that the result can grow to. None estimates its present size.
    """
    cache = _get_session_cache()
    with cache.lock:
        entry = cache.entries.get(key)
    if entry is None:
        computed = compute()
        entry = (computed, min(size or estimate_size((key, computed)), MAX_SESSION_BYTES))
        with cache.lock:
            entry = cache.entries.setdefault(key, entry)
    result: Result = entry[0]
    return result


def clear_session_cache() -> None:
    """Free all of this visitor's results, and with them every copy of a removed image."""
    st.session_state.pop("results", None)


def get_vote_cache(
    model: str, pixels: Pixels, sigma: float, noise: Noise, seed: int
) -> "VoteCache":
    """Return this visitor's votes for these settings. The first call for `model` loads it."""
    sampler = resources.get_model_sampler(model)
    from stn_core.vote_cache import VoteCache

    max_size = _BYTES_PER_VALUE * (pixels.size + get_server_config().max_votes)
    return get_or_compute(
        (model, hash_pixels(pixels), sigma, noise, seed),
        lambda: VoteCache(sampler, to_input_tensor(pixels), sigma, noise, seed),
        min(max_size, MAX_SESSION_BYTES // 16),  # a sweep and its image's own votes must fit
    )


def get_base_label(model: str, pixels: Pixels) -> int:
    """Return the label that `model` gives `pixels` without noise, from the engine that votes."""

    def predict_label() -> int:
        sampler = resources.get_model_sampler(model)
        return sampler.predict_base_labels(to_input_tensor(pixels)[None])[0]

    return get_or_compute(("base label", model, hash_pixels(pixels)), predict_label)
