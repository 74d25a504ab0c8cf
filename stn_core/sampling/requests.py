"""Requests for votes, and the batches of noisy inputs that serve them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stn_core.sampling.noise import NoiseStream, reshape_to_batch
from stn_core.validation import Noise


@dataclass(frozen=True)
class SampleRequest:
    """Votes [`start`, `stop`) on one image. Vote i depends only on i and the other fields."""

    image: Tensor
    sigma: float
    noise: Noise
    seed: int
    start: int
    stop: int

    @property
    def vote_count(self) -> int:
        """The number of votes requested."""
        return self.stop - self.start


def iter_noisy_batches(
    requests: Sequence[SampleRequest], batch_size: int, device: torch.device
) -> Iterator[Tensor]:
    """Pack the noisy inputs of `requests` into batches, in order.

    Yields:
        The same buffer each time, on `device`. The last batch is padded with zeros.
    """
    images = torch.stack([request.image for request in requests]).to(device)
    shape = images.shape[1:]
    flat_images = (images.permute(0, 2, 3, 1) if len(shape) == 3 else images).flatten(1)
    buffer = torch.empty(batch_size, math.prod(shape), dtype=torch.float32, device=device)
    batch, row_count = reshape_to_batch(buffer, shape), 0
    for request, flat_image in zip(requests, flat_images, strict=True):
        stream = NoiseStream(len(flat_image), request.noise, request.seed, device)
        start = request.start
        while start < request.stop:
            new_row_count = min(batch_size - row_count, request.stop - start)
            rows = buffer[row_count : row_count + new_row_count]
            stream.fill(rows, start, request.sigma).add_(flat_image)
            start, row_count = start + new_row_count, (row_count + new_row_count) % batch_size
            if row_count == 0:
                yield batch
    if row_count:
        buffer[row_count:] = 0
        yield batch
