"""The process-wide thread pools that compute votes: a thread per core, or one per accelerator.

A batch on one core stays in that core's cache, which is faster than splitting each batch across
cores. Each run queues only a few short jobs at a time, so concurrent runs interleave.
"""

import heapq
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

from stn_core.runtime import configure_worker_thread, set_thread_count

Job = TypeVar("Job")
Result = TypeVar("Result")
# While workers start, torch's default thread count is 1. A run that read it then would create a
# second pool, and bypass the scheduling of the first.
_STARTUP_LOCK = threading.Lock()


def get_worker_count(device: torch.device) -> int:
    """Return the number of threads that compute on `device`."""
    with _STARTUP_LOCK:
        return torch.get_num_threads() if device.type == "cpu" else 1


class PriorityPool:
    """Runs jobs in order of their submission time plus their priority delay."""

    def __init__(self, executor: ThreadPoolExecutor) -> None:
        self._executor, self._lock, self._sequence = executor, threading.Lock(), itertools.count()
        self._queue: list[tuple[float, int, Callable[[], Any], Future[Any]]] = []

    def submit(
        self, function: Callable[[], Result], priority_delay_seconds: float = 0
    ) -> "Future[Result]":
        """Queue `function`. Jobs submitted within `priority_delay_seconds` may run before it."""
        future: Future[Result] = Future()
        with self._lock:
            priority = time.monotonic() + priority_delay_seconds
            heapq.heappush(self._queue, (priority, next(self._sequence), function, future))
        self._executor.submit(self._run_next_job)
        return future

    def _run_next_job(self) -> None:
        with self._lock:
            *_, function, future = heapq.heappop(self._queue)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)


def get_pool(worker_count: int) -> PriorityPool:
    """Return the shared pool of `worker_count` single-threaded workers."""
    with _STARTUP_LOCK:
        return _create_pool(worker_count)


@cache
def _create_pool(worker_count: int) -> PriorityPool:
    thread_count, barrier = torch.get_num_threads(), threading.Barrier(worker_count)

    def initialize_worker(worker_index: int) -> None:
        configure_worker_thread(worker_index, worker_count)
        barrier.wait()

    executor = ThreadPoolExecutor(worker_count, thread_name_prefix="stn-worker")
    list(executor.map(initialize_worker, range(worker_count)))
    set_thread_count(thread_count)
    return PriorityPool(executor)


@cache
def _create_serial_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="stn-serial")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_create_pool.cache_clear)
    os.register_at_fork(after_in_child=_create_serial_executor.cache_clear)


def run_on_device_thread(device: torch.device, function: Callable[[], Result]) -> Result:
    """Call `function` on the one thread that uses an accelerator; for the CPU, on this thread.

    MPS is not thread-safe. On an accelerator, `function` must not wait for a sampler, whose jobs
    need the same thread.
    """
    return function() if device.type == "cpu" else get_pool(1).submit(function).result()


def iter_serialized(steps: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Yield `steps`, each of which uses every core, without overlapping other threads' steps."""
    run_step = torch.no_grad()(lambda: next(steps, None))
    while (result := _create_serial_executor().submit(run_step).result()) is not None:
        yield result


def map_ordered(
    submit: Callable[[Job], "Future[Result]"], jobs: Iterable[Job], max_in_flight: int
) -> Generator[Result, None, None]:
    """Yield the results of `jobs` in order. Closing the generator cancels the pending ones."""
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(submit(job))
            if len(pending) >= max_in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
