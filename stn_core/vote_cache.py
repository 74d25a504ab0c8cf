"""The individual votes on one image, cached for later queries with another n or confidence."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stn_core.certificates.certificate import Certificate
from stn_core.certificates.sample_size import decide_radius
from stn_core.errors import InputError
from stn_core.models.inference import NAN_MESSAGE
from stn_core.sampling.sampler import Sampler, SampleRequest
from stn_core.smoothing import build_certificate, iter_stopping_times
from stn_core.validation import Noise, resolve_seed

_HISTORY_LENGTH = 48


class VoteCache:
    """A prefix of the vote sequence for one image, σ, noise distribution and seed.

    Args:
        sampler: Computes the votes.
        image: One float32 input in [0, 1].
        sigma: Standard deviation of the noise.
        noise: The noise distribution.
        seed: Seed of the noise, or None to draw an unpredictable one.

    Attributes:
        labels: The votes so far. It is only replaced by a longer array, so readers need no lock.
        seed: The seed in use.
    """

    def __init__(
        self, sampler: Sampler, image: Tensor, sigma: float, noise: Noise, seed: int | None = None
    ) -> None:
        self.seed = resolve_seed(seed)
        self.labels: NDArray[np.int32] = np.empty(0, np.int32)
        self._sampler = sampler
        self._request = SampleRequest(image, sigma, noise, self.seed, 0, 0)

    def sample_votes(self, n: int) -> Iterator[int]:
        """Sample those of the first `n` votes that are not cached.

        Yields:
            The number of available votes, at most `n`, as it grows.
        """
        labels = self.labels
        if len(labels):
            yield min(n, len(labels))
        if len(labels) >= n:
            return
        request, labels = replace(self._request, start=len(labels), stop=n), np.resize(labels, n)
        for chunk, predictions in self._sampler.sample_predictions([request]):
            labels[chunk.start : chunk.stop] = predictions.numpy(force=True)
            if labels[chunk.start : chunk.stop].max() == self._sampler.num_classes:
                raise InputError(NAN_MESSAGE)
            if chunk.stop > len(self.labels):
                self.labels = labels[: chunk.stop]
            yield chunk.stop

    def sample_until_decided(self, n: int, radius: float, confidence: float) -> Iterator[int]:
        """Like `sample_votes`, but stop at the vote at which `certify_radius` stops.

        Args:
            n: Maximum number of votes.
            radius: The target radius.
            confidence: One minus the probability of a false decision.

        Yields:
            The number of available votes. The last value is the stopping time.
        """
        stopping_times = deque(list(iter_stopping_times(n))[1:])
        for vote_count in self.sample_votes(n):
            while stopping_times and stopping_times[0] <= vote_count:
                stopping_time = stopping_times.popleft()
                certificate = self.certify_prefix(stopping_time, confidence)
                if decide_radius(certificate, radius) is not None:
                    yield stopping_time
                    return
            yield vote_count

    def certify_prefix(self, n: int, confidence: float, *, anytime: bool = True) -> Certificate:
        """Certify the first `n` cached votes.

        Args:
            n: Number of votes.
            confidence: One minus the probability of a false certificate.
            anytime: True keeps the guarantee for any `n`. False applies the fixed-n rule, whose
                guarantee holds only if `n` was chosen before any vote was seen.

        Returns:
            The certificate.
        """
        counts = self._count_labels(self.labels[:n])
        return build_certificate(counts, self._sampler, self._request, confidence, anytime=anytime)

    def get_count_history(self, n: int) -> NDArray[np.int64]:
        """Return the cumulative counts, one row for each of a geometric series of n up to `n`."""
        checkpoints = np.unique(np.geomspace(1, n, _HISTORY_LENGTH).round().astype(int))
        segments = np.split(self.labels[:n], checkpoints[:-1])
        return np.cumsum([self._count_labels(segment) for segment in segments], axis=0)

    def sample_noisy_copies(self, count: int) -> Tensor:
        """Return the inputs of the first `count` votes, as a batch."""
        return self._sampler.sample_noisy_copies(replace(self._request, stop=count))

    def _count_labels(self, labels: NDArray[np.int32]) -> NDArray[np.int64]:
        return np.bincount(labels, minlength=self._sampler.num_classes)
