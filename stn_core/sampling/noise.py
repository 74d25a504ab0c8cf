"""Noise that depends only on the seed and the index of the vote."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stn_core.validation import Noise

_BLOCK_SEED_STRIDE = 0x9E3779B1


def derive_seed(*parts: int) -> int:
    """Hash non-negative integers into one 32-bit seed."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def fill_noise(out: Tensor, noise: Noise, generator: torch.Generator, sigma: float = 1) -> Tensor:
    """Overwrite the float32 tensor `out` with independent noise of standard deviation `sigma`."""
    if noise == "gaussian":
        return out.normal_(0, sigma, generator=generator)
    # Inverse CDF. The half step makes torch's 2^24 uniform values symmetric about 0 and excludes
    # ±1, where the logarithm is infinite.
    signed = out.uniform_(generator=generator).mul_(2).sub_(1 - 2**-24)
    magnitude = signed.abs().neg_().log1p_().mul_(sigma / math.sqrt(2))
    return torch.copysign(magnitude, signed, out=out)


def sample_noise_like(images: Tensor, noise: Noise, generator: torch.Generator) -> Tensor:
    """Sample unit-variance noise with the shape of the batch `images`."""
    flat = fill_noise(images.new_empty(images.numel()), noise, generator)
    return reshape_to_batch(flat, images.shape[1:])


def reshape_to_batch(flat: Tensor, shape: Sequence[int]) -> Tensor:
    """View contiguous memory as a batch of inputs of `shape`, channels-last if they are images."""
    if len(shape) != 3:
        return flat.view(-1, *shape)
    channels, height, width = shape
    return flat.view(-1, height, width, channels).permute(0, 3, 1, 2)


class NoiseStream:
    """A random-access table of noise, with a row of `row_length` values for each vote.

    Each block of rows has its own generator seed, so any thread can sample any rows. torch's CPU
    generator keeps only 32 bits of a seed, so hashed block seeds could collide. These advance by
    an odd stride instead, and never repeat within a run.
    """

    def __init__(self, row_length: int, noise: Noise, seed: int, device: torch.device) -> None:
        self._noise, self._first_seed = noise, derive_seed(seed)
        self._generator = torch.Generator(device)
        if device.type == "cpu":
            self._block_size = 25 if row_length <= 2**14 else 1
        else:
            self._block_size = 2 ** max(0, min(12, int(math.log2(2**22 / row_length))))

    def fill(self, out: Tensor, start: int, sigma: float) -> Tensor:
        """Overwrite the matrix `out` with the rows from index `start` on, scaled to `sigma`."""
        block_size, stop = self._block_size, start + len(out)
        for block_index in range(start // block_size, math.ceil(stop / block_size)):
            seed = (self._first_seed + block_index * _BLOCK_SEED_STRIDE) % 2**32
            self._generator.manual_seed(seed)
            block_start = block_index * block_size
            rows = out[max(block_start - start, 0) : block_start + block_size - start]
            if len(rows) == block_size:
                fill_noise(rows, self._noise, self._generator, sigma)
            else:
                block = out.new_empty(block_size, out.shape[1])
                fill_noise(block, self._noise, self._generator, sigma)
                rows.copy_(block[max(start - block_start, 0) :][: len(rows)])
        return out
