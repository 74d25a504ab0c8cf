"""Sample the votes of many images at a time, in this process."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from stn_core.certificates.allocation import allocate_votes
from stn_core.certificates.confidence_bounds import Ints
from stn_core.certificates.sequential import SequentialRadiusTest
from stn_core.data.base import Pixels
from stn_core.data.images import to_input_tensor
from stn_core.evaluation.records import get_count_checkpoints
from stn_core.sampling.sampler import Sampler, SampleRequest, get_sampler
from stn_core.smoothing import iter_stopping_times
from stn_core.validation import Noise, Precision

# The index of an image's first pilot vote in its noise stream. It is above `MAX_VOTES`, so the
# pilot shares no noise with the counted votes, and it is a multiple of every default batch size.
PILOT_START = 102_400_000
# A window is long enough to keep the device busy, and short enough to lose little if killed.
_WINDOW_SECONDS = 2.0
_MAX_WINDOW_TASKS = 1024
_MAX_WINDOW_VALUES = 2**23


class Task(NamedTuple):
    """One image at one σ, which becomes one row of the records."""

    idx: int
    label: int
    image_hash: str
    pixels: Pixels
    sigma: float
    seed: int


class WindowCounts(NamedTuple):
    """The votes of consecutive tasks.

    Attributes:
        counts: Shape (tasks, checkpoints, classes): the cumulative counts at each checkpoint, or
            where voting stopped if that is earlier. A sequential test has one checkpoint.
        base_predictions: The base classifier's label for each task's image without noise.
        seconds: The wall time of the whole window.
    """

    counts: Ints
    base_predictions: list[int]
    seconds: float


class EngineDescription(NamedTuple):
    """The base classifier that votes. The field names are columns of the records."""

    precision: str
    device: str
    engine: str
    num_classes: int


@dataclass(frozen=True)
class VotingPlan:
    """How many votes an image gets. With no `pilot_size` and no `radius_test`, it gets `n`."""

    n: int
    noise: Noise
    pilot_size: int = 0
    radius_test: SequentialRadiusTest | None = None


@dataclass(frozen=True)
class ModelSetup:
    """The arguments of `get_sampler`, which can be sent to another process."""

    model: nn.Module
    shape: tuple[int, ...]
    precision: Precision
    device: str | None


class Executor(Protocol):
    """Samples votes for tasks. A task's counts do not depend on the other tasks of its window."""

    def describe_engine(self) -> EngineDescription:
        """Describe the base classifier that votes."""

    def iter_windows(
        self, tasks: Iterable[Task], plan: VotingPlan
    ) -> Iterator[tuple[list[Task], WindowCounts]]:
        """Yield `tasks` in order, a window at a time, with their votes."""


class LocalExecutor:
    """An `Executor` that passes a whole window to each call of this process's sampler."""

    def __init__(self, setup: ModelSetup) -> None:
        self._sampler: Sampler = get_sampler(
            setup.model, setup.shape, precision=setup.precision, device=setup.device
        )

    def describe_engine(self) -> EngineDescription:
        """Describe the base classifier that votes."""
        sampler = self._sampler
        return EngineDescription(
            sampler.precision,
            sampler.device.type,
            sampler.engine.identifier or "",
            sampler.num_classes,
        )

    def iter_windows(
        self, tasks: Iterable[Task], plan: VotingPlan
    ) -> Iterator[tuple[list[Task], WindowCounts]]:
        """Yield `tasks` in order with their votes, in windows of about `_WINDOW_SECONDS`."""
        remaining, size = iter(tasks), 1
        while window := list(islice(remaining, size)):
            result = self.sample_window(window, plan)
            yield window, result
            max_size = min(8 * size, get_max_window_size(self._sampler.shape))
            size = max(1, min(int(size * _WINDOW_SECONDS / max(result.seconds, 1e-3)), max_size))

    def sample_window(self, tasks: Sequence[Task], plan: VotingPlan) -> WindowCounts:
        """Sample the votes of `tasks`, with one call of the sampler for each stage of `plan`."""
        start_time = time.perf_counter()
        _, first_tasks, inverse = np.unique(
            [task.idx for task in tasks], return_index=True, return_inverse=True
        )
        images = to_input_tensor(np.stack([tasks[i].pixels for i in first_tasks]))
        base_predictions = np.array(self._sampler.predict_base_labels(images))[inverse].tolist()
        distinct_images = images.unbind()
        window = _Window(self._sampler, plan, tasks, [distinct_images[i] for i in inverse])
        counts = (
            window.sample_until_decided(plan.radius_test)
            if plan.radius_test
            else window.sample_checkpoints()
        )
        return WindowCounts(counts, base_predictions, time.perf_counter() - start_time)


def get_max_window_size(shape: tuple[int, ...]) -> int:
    """Return the most tasks with images of `shape` that one window may hold in memory."""
    return max(1, min(_MAX_WINDOW_TASKS, _MAX_WINDOW_VALUES // int(np.prod(shape))))


@dataclass(frozen=True)
class _Window:
    sampler: Sampler
    plan: VotingPlan
    tasks: Sequence[Task]
    images: Sequence[Tensor]

    def sample_checkpoints(self) -> Ints:
        """Choose each task's vote count from its pilot, then count that many fresh votes."""
        n, indices = self.plan.n, range(len(self.tasks))
        vote_counts = np.full(len(indices), n)
        if self.plan.pilot_size:
            pilot = self._sample_counts(indices, PILOT_START, PILOT_START + self.plan.pilot_size)
            vote_counts = allocate_votes(pilot, [task.label for task in self.tasks], n)
        checkpoints = get_count_checkpoints(n)
        requests = [self._make_request(i, 0, stop) for i, stop in enumerate(vote_counts.tolist())]
        shape = (len(indices), len(checkpoints), self.sampler.num_classes)
        increments = np.zeros(shape, np.int64)
        is_sampled = vote_counts[:, None] > [0, *checkpoints[:-1]]
        increments[is_sampled] = list(self.sampler.sample_counts(requests, checkpoints))
        return increments.cumsum(1)

    def sample_until_decided(self, test: SequentialRadiusTest) -> Ints:
        """Add votes to the undecided tasks at each stopping time."""
        counts = np.zeros((len(self.tasks), self.sampler.num_classes), np.int64)
        sigmas, pending = np.array([task.sigma for task in self.tasks]), np.arange(len(counts))
        for start, stop in pairwise(iter_stopping_times(self.plan.n)):
            counts[pending] += self._sample_counts(pending, start, stop)
            pending = pending[~test.should_stop(counts[pending], sigmas[pending])]
            if len(pending) == 0:
                break
        return counts[:, None]

    def _sample_counts(self, indices: Iterable[int], start: int, stop: int) -> Ints:
        requests = [self._make_request(index, start, stop) for index in indices]
        return np.array(list(self.sampler.sample_counts(requests)))

    def _make_request(self, index: int, start: int, stop: int) -> SampleRequest:
        task = self.tasks[index]
        return SampleRequest(
            self.images[index], task.sigma, self.plan.noise, task.seed, start, stop
        )
