"""The sampler: it adds noise to images, and has an engine classify each noisy copy."""

import itertools
import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from stn_core.errors import InputError
from stn_core.models.card import Card
from stn_core.models.inference import NAN_MESSAGE
from stn_core.models.module_hash import hash_module
from stn_core.sampling import workers
from stn_core.sampling.devices import choose_device
from stn_core.sampling.engines import build_engine
from stn_core.sampling.noise import reshape_to_batch
from stn_core.sampling.requests import SampleRequest as SampleRequest
from stn_core.sampling.requests import iter_noisy_batches
from stn_core.validation import Precision, check_integer_range

# Long enough to amortize queueing, and short enough for cancellation and fair scheduling.
_JOB_SECONDS = 0.025
# Limits how long newer runs can preempt a long run, so that it never starves.
_MAX_PRIORITY_DELAY_SECONDS = 2.0
_MEASUREMENT_SECONDS, _MEASUREMENT_COUNT = 0.1, 3

# A range of votes and their labels.
Predictions = tuple[SampleRequest, Tensor]


class Sampler:
    """Samples the votes of one model on inputs of one shape. It is thread-safe.

    All results are on the CPU. All work on an accelerator runs on one thread.
    """

    def __init__(
        self,
        model: nn.Module,
        shape: tuple[int, ...],
        precision: Precision,
        device: torch.device,
        batch_size: int | None,
    ) -> None:
        self.shape, self.device = shape, device
        self.engine = workers.run_on_device_thread(
            device, partial(build_engine, model, shape, precision, device, batch_size)
        )
        self.precision, self.num_classes = self.engine.precision, self.engine.num_classes
        self._batch_size = self.engine.batch_size
        self._votes_per_job = 1.0  # updated from the duration of each job

    def sample_predictions(
        self, requests: Iterable[SampleRequest]
    ) -> Generator[Predictions, None, None]:
        """Yield each request in consecutive chunks, with their labels.

        A label of `num_classes` marks an input whose logits are not finite.
        """
        worker_count = workers.get_worker_count(self.device)
        pool, job_indices = workers.get_pool(worker_count), itertools.count()

        def submit_job(job: list[SampleRequest]) -> Future[list[Predictions]]:
            delay = min(next(job_indices) * _JOB_SECONDS, _MAX_PRIORITY_DELAY_SECONDS)
            return pool.submit(partial(self._run_job, job), delay)

        jobs = self._group_chunks(self._split_requests(requests, worker_count))
        for predictions in workers.map_ordered(submit_job, jobs, max_in_flight=4 * worker_count):
            yield from predictions

    def sample_counts(
        self, requests: Iterable[SampleRequest], count_checkpoints: Sequence[int] = ()
    ) -> Generator[list[int], None, None]:
        """Yield the votes for each class, in memory that does not grow with their number.

        Args:
            requests: Pass many at once: on an accelerator, several share a batch.
            count_checkpoints: Ascending vote indices at which each request is split.

        Yields:
            The counts of each request, or of each of its segments (not cumulative).

        Raises:
            InputError: The model returned logits that are not finite.
        """
        pending_stops: deque[int] = deque()

        def iter_tracked_requests() -> Iterator[SampleRequest]:
            for request in requests:
                pending_stops.append(request.stop)
                yield request

        counts = np.zeros(self.num_classes + 1, np.int64)
        for chunk, labels in self.sample_predictions(iter_tracked_requests()):
            stops = {stop for stop in count_checkpoints if chunk.start < stop <= chunk.stop}
            if chunk.stop == pending_stops[0]:
                stops.add(pending_stops.popleft())
            offsets = sorted(stop - chunk.start for stop in stops)
            for index, segment in enumerate(np.split(labels.numpy(), offsets)):
                counts += np.bincount(segment, minlength=len(counts))
                if counts[-1]:
                    raise InputError(NAN_MESSAGE)
                if index < len(offsets):
                    yield counts[:-1].tolist()
                    counts[:] = 0

    def predict_base_labels(self, images: Tensor) -> list[int]:
        """Classify the batch `images` without noise, with the engine that votes."""

        @torch.inference_mode()
        def predict_batch(inputs: Tensor) -> Tensor:
            # A CUDA graph has a fixed batch size.
            row_count = len(inputs) if self.device.type == "cpu" else self._batch_size
            flat = torch.zeros(row_count * math.prod(self.shape), device=self.device)
            batch = reshape_to_batch(flat, self.shape)
            batch[: len(inputs)] = inputs
            return self.engine.predict(batch)[: len(inputs)].cpu()

        pool = workers.get_pool(workers.get_worker_count(self.device))
        jobs = [pool.submit(partial(predict_batch, x)) for x in images.split(self._batch_size)]
        labels: list[int] = torch.cat([job.result() for job in jobs]).tolist()
        if self.num_classes in labels:
            raise InputError(NAN_MESSAGE)
        return labels

    def sample_noisy_copies(self, request: SampleRequest) -> Tensor:
        """Return the exact inputs of the votes in `request`, as a batch."""
        batches = iter_noisy_batches([request], request.vote_count, self.device)
        return workers.run_on_device_thread(self.device, lambda: next(batches).cpu())

    def measure_rate(self) -> float:
        """Measure the throughput in votes per second of wall time, as the best of a few rounds."""
        gray_image = torch.full(self.shape, 0.5, dtype=torch.float32)
        vote_count = self._batch_size * workers.get_worker_count(self.device)
        rates: list[float] = []
        # The first round also initializes each worker's kernels.
        for _ in range(1 + _MEASUREMENT_COUNT):
            start_time = time.perf_counter()
            list(
                self.sample_counts([SampleRequest(gray_image, 0.25, "gaussian", 0, 0, vote_count)])
            )
            rates.append(vote_count / (time.perf_counter() - start_time))
            vote_count *= max(1, round(rates[-1] * _MEASUREMENT_SECONDS / vote_count))
        return max(rates)

    def _split_requests(
        self, requests: Iterable[SampleRequest], worker_count: int
    ) -> Iterator[SampleRequest]:
        """Split requests at batch boundaries into chunks that take at most one job's time."""
        for request in requests:
            start = request.start
            min_size = min(request.vote_count / worker_count, self._votes_per_job / 2)
            while start < request.stop:
                # Chunks shrink towards the end, so that the workers finish together.
                size = min(
                    max(min_size, (request.stop - start) / worker_count), self._votes_per_job
                )
                first_batch = start // self._batch_size
                stop = (first_batch + math.ceil(size / self._batch_size)) * self._batch_size
                yield replace(request, start=start, stop=min(stop, request.stop))
                start = stop

    def _group_chunks(self, chunks: Iterator[SampleRequest]) -> Iterator[list[SampleRequest]]:
        """Group chunks into jobs. Only an accelerator's batches are large enough to share."""
        job: list[SampleRequest] = []
        vote_count = 0
        for chunk in chunks:
            job.append(chunk)
            vote_count += chunk.vote_count
            if self.device.type == "cpu" or vote_count >= self._votes_per_job:
                yield job
                job, vote_count = [], 0
        if job:
            yield job

    @torch.inference_mode()
    def _run_job(self, job: list[SampleRequest]) -> list[Predictions]:
        batch_size, start_time = self._batch_size, time.perf_counter()
        # CPU kernels can round a row differently at another position in the batch, so vote i
        # always takes row i % batch_size there.
        offset = job[0].start % batch_size if self.device.type == "cpu" else 0
        aligned_job = [replace(job[0], start=job[0].start - offset), *job[1:]]
        try:
            batches = iter_noisy_batches(aligned_job, batch_size, self.device)
            labels = torch.cat([self.engine.predict(batch) for batch in batches]).cpu()
        except torch.OutOfMemoryError:
            if batch_size == 1:
                raise
        else:
            self._votes_per_job = len(labels) * _JOB_SECONDS / (time.perf_counter() - start_time)
            sizes = [chunk.vote_count for chunk in job]
            return list(zip(job, labels[offset : offset + sum(sizes)].split(sizes), strict=True))
        self._batch_size = batch_size // 2
        return self._run_job(job)


# For each live model: a digest of its state, and the samplers of that state by their settings.
_SAMPLER_CACHE: WeakKeyDictionary[nn.Module, tuple[str, dict[object, Sampler]]] = (
    WeakKeyDictionary()
)


def get_sampler(
    model: nn.Module,
    shape: tuple[int, ...],
    *,
    precision: Precision = "auto",
    device: str | torch.device | None = None,
    batch_size: int | None = None,
) -> Sampler:
    """Return a sampler for the current state of `model`. It is cached until the model changes.

    Args:
        model: Maps a batch of inputs in [0, 1] to class scores.
        shape: The shape of one input.
        precision: The arithmetic that votes. "auto" is the fastest that the model declares.
        device: The device that votes. None selects CUDA if available.
        batch_size: Inputs per forward pass. None selects one for the model and the device.
    """
    if not isinstance(model, nn.Module):
        raise InputError(
            f"model must be a torch.nn.Module, got {type(model).__name__}. "
            "For a name, use load_model(name)."
        )
    if batch_size is not None:
        check_integer_range("batch_size", batch_size, 1, 2**20)
    card = getattr(model, "card", None)
    if isinstance(card, Card) and shape != card.input_shape:
        raise InputError(
            f"{card.name} takes images of shape {card.input_shape}, got {shape}. "
            "read_image(file, model) prepares one."
        )
    device = choose_device(device)
    state = hash_module(model)
    cached_state, samplers = _SAMPLER_CACHE.setdefault(model, (state, {}))
    if cached_state != state:
        _, samplers = _SAMPLER_CACHE[model] = state, {}
    settings = shape, precision, device, batch_size
    if settings not in samplers:
        samplers[settings] = Sampler(model, *settings)
    return samplers[settings]
