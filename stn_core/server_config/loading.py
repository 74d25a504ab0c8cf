"""Load each served model once, on a background thread that no visitor can interrupt."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import stn_core as stn
from stn_core import runtime
from stn_core.paths import PRETRAINED
from stn_core.server_config import get_default_model_name, get_server_config, load_custom_models

if TYPE_CHECKING:
    from stn_core.models.base import BaseClassifier
    from stn_core.sampling.sampler import Sampler

Result = TypeVar("Result")

_FUTURES: dict[tuple[str, str], Future[Any]] = {}
_FUTURES_LOCK = threading.Lock()


def start_once(key: tuple[str, str], load: Callable[[], Result]) -> Future[Result]:
    """Call `load` on a daemon thread, unless a call for `key` is running or has succeeded.

    The result is never freed, so all live objects are then excluded from garbage collection.

    Args:
        key: The kind of resource and its name.
        load: Loads the resource.

    Returns:
        The future that all callers with this key share.
    """

    def run_load() -> None:
        try:
            result = load()
        except Exception as error:
            future.set_exception(error)
        else:
            runtime.freeze_garbage_collector()
            future.set_result(result)

    with _FUTURES_LOCK:
        if key not in _FUTURES or (_FUTURES[key].done() and _FUTURES[key].exception()):
            future = _FUTURES[key] = Future[Result]()
            threading.Thread(target=run_load, name="stn-loader", daemon=True).start()
        return _FUTURES[key]


def start_loading_model(name: str) -> "Future[BaseClassifier]":
    """Start loading a served model.

    Args:
        name: The name of a pretrained model, or a key of `load_custom_models`.

    Returns:
        The future of the model.
    """

    def load_model() -> "BaseClassifier":
        custom = load_custom_models()
        return custom[name] if name in custom else stn.load_model(PRETRAINED / name)

    return start_once(("model", name), load_model)


def start_loading_sampler(name: str) -> "Future[Sampler]":
    """Start loading a served model and building its sampler on the server's device.

    Args:
        name: As for `start_loading_model`.

    Returns:
        The future of the sampler.
    """

    def load_sampler() -> "Sampler":
        model = start_loading_model(name).result()
        import torch

        from stn_core.sampling.sampler import SampleRequest, get_sampler
        from stn_core.sampling.workers import get_worker_count

        sampler = get_sampler(model, model.card.input_shape, device=get_server_config().device)
        # A worker thread's first batch also builds its kernels, which a visitor need not wait for.
        vote_count = 2 * get_worker_count(sampler.device) * sampler.engine.batch_size
        request = SampleRequest(torch.zeros(sampler.shape), 0.25, "gaussian", 0, 0, vote_count)
        list(sampler.sample_predictions([request]))
        return sampler

    return start_once(("sampler", name), load_sampler)


def start_warm_up() -> None:
    """Start loading the first page's model, so that this overlaps with the browser's start."""

    def warm_up() -> None:
        with runtime.pause_garbage_collector():
            import_module("stn_core.vote_cache")
        start_loading_sampler(get_default_model_name())

    start_once(("warm-up", ""), warm_up)
