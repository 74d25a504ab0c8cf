"""Algorithm 1 of Li et al. 2019: sample votes under noise, then certify their counts."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, tee
from typing import TypedDict, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from stn_core.certificates.certificate import Certificate, certify_votes
from stn_core.certificates.sample_size import decide_radius
from stn_core.errors import InputError
from stn_core.sampling.sampler import Sampler, SampleRequest, get_sampler
from stn_core.validation import Noise, Precision, check_radius, check_settings, resolve_seed

_PIXEL_TOLERANCE = 1e-6


class EngineOptions(TypedDict, total=False):
    """Arguments of `get_sampler`. Each is chosen automatically unless given."""

    precision: Precision
    device: str | torch.device | None
    batch_size: int | None


def certify(
    model: nn.Module,
    x: Tensor,
    *,
    sigma: float,
    n: int = 1000,
    confidence: float = 0.95,
    noise: Noise = "gaussian",
    seed: int | None = None,
    **engine_options: Unpack[EngineOptions],
) -> Certificate:
    """Certify the smoothed classifier's label for `x` by the fixed-n rule.

    With probability at least `confidence`, the certificate abstains, or no perturbation of `x`
    smaller than its radii changes the label. That requires `n` to be chosen before any vote is
    seen (otherwise use `certify_stream`), and `x` without knowledge of `seed`.

    Args:
        model: Maps a batch of inputs to class scores. It votes in evaluation mode and is not
            modified.
        x: One input with values in [0, 1], usually CHW.
        sigma: Standard deviation of the noise.
        n: Number of votes.
        confidence: One minus the probability of a false certificate.
        noise: "gaussian" certifies an ℓ2 radius, "laplace" an ℓ1 radius.
        seed: Seed of the noise. By default, an unpredictable one is drawn.
        **engine_options: `precision`, `device` and `batch_size`.

    Returns:
        The certificate, which records the seed and the engine that voted.
    """
    request = build_request(x, sigma, n, confidence, noise, seed)
    sampler = get_sampler(model, tuple(request.image.shape), **engine_options)
    [certificate] = iter_certificates(sampler, [request], confidence)
    return certificate


def certify_stream(
    model: nn.Module,
    x: Tensor,
    *,
    sigma: float,
    n: int = 100_000,
    confidence: float = 0.95,
    noise: Noise = "gaussian",
    seed: int | None = None,
    **engine_options: Unpack[EngineOptions],
) -> Generator[Certificate, None, None]:
    """Certify `x` by the any-time rule, from a growing number of votes.

    With probability at least `confidence`, all of the certificates hold simultaneously, so the
    caller may stop at any of them.

    Args:
        n: Maximum number of votes. The other arguments are those of `certify`.

    Returns:
        A generator with one certificate for each positive value of `iter_stopping_times(n)`.
    """
    request = build_request(x, sigma, n, confidence, noise, seed)
    sampler = get_sampler(model, tuple(request.image.shape), **engine_options)
    return (
        build_certificate(counts, sampler, request, confidence, anytime=True)
        for counts in iter_cumulative_counts(sampler, request)
    )


def certify_radius(
    model: nn.Module,
    x: Tensor,
    radius: float,
    *,
    sigma: float,
    n: int = 100_000,
    confidence: float = 0.95,
    noise: Noise = "gaussian",
    seed: int | None = None,
    **engine_options: Unpack[EngineOptions],
) -> tuple[bool | None, Certificate]:
    """Test whether the certified radius of `x` reaches `radius`, stopping once that is decided.

    Args:
        radius: The target radius. The other arguments are those of `certify_stream`.

    Returns:
        The decision and the last any-time certificate. The decision is True if `radius` is
        certified, False if no number of votes would certify it, and None if `n` votes leave
        it undecided.
    """
    check_radius(radius)
    request = build_request(x, sigma, n, confidence, noise, seed)
    sampler = get_sampler(model, tuple(request.image.shape), **engine_options)
    return sample_until_decided(sampler, request, radius, confidence)


def iter_certificates(
    sampler: Sampler, requests: Iterable[SampleRequest], confidence: float
) -> Iterator[Certificate]:
    """Yield the fixed-n certificate of each of `requests`, holding only those in flight."""
    requests, submitted_requests = tee(requests)
    for request, counts in zip(requests, sampler.sample_counts(submitted_requests), strict=True):
        yield build_certificate(counts, sampler, request, confidence, anytime=False)


def sample_until_decided(
    sampler: Sampler, request: SampleRequest, radius: float, confidence: float
) -> tuple[bool | None, Certificate]:
    """Run the sequential test of `certify_radius` on `request`, and return the same pair."""
    for counts in iter_cumulative_counts(sampler, request):
        certificate = build_certificate(counts, sampler, request, confidence, anytime=True)
        if (decision := decide_radius(certificate, radius)) is not None:
            break
    return decision, certificate


def iter_cumulative_counts(
    sampler: Sampler, request: SampleRequest
) -> Generator[NDArray[np.int64], None, None]:
    """Sample votes 0 to `request.stop`.

    Args:
        sampler: Computes the votes.
        request: The image, noise and number of votes.

    Yields:
        The count for each class at each positive value of `iter_stopping_times(request.stop)`.
    """
    cumulative_counts = np.zeros(sampler.num_classes, dtype=np.int64)
    segments = (
        replace(request, start=start, stop=stop)
        for start, stop in pairwise(iter_stopping_times(request.stop))
    )
    for counts in sampler.sample_counts(segments):
        cumulative_counts = cumulative_counts + counts
        yield cumulative_counts


def iter_stopping_times(n: int) -> Iterator[int]:
    """Yield 0 and the vote counts, up to `n`, at which a stream reports on every machine."""
    vote_count = 0
    while vote_count < n:
        yield vote_count
        vote_count += 50 * min(1 + vote_count // 200, 100)
    yield n


def build_request(
    x: Tensor, sigma: float, n: int, confidence: float, noise: Noise, seed: int | None
) -> SampleRequest:
    """Validate the arguments of `certify`, and draw a seed if `seed` is None.

    Returns:
        The request for votes 0 to `n` on a copy of `x`.
    """
    seed = resolve_seed(seed)
    check_settings(sigma, noise, n, confidence, seed)
    return SampleRequest(validate_image(x), float(sigma), noise, seed, 0, int(n))


def build_certificate(
    counts: ArrayLike, sampler: Sampler, request: SampleRequest, confidence: float, *, anytime: bool
) -> Certificate:
    """Certify vote counts, and record their provenance.

    Args:
        counts: The number of votes for each class.
        sampler: The sampler that computed the votes.
        request: The request that they answer.
        confidence: One minus the probability of a false certificate.
        anytime: Whether the number of votes may depend on the votes.

    Returns:
        The certificate, with the seed, precision, device and engine.
    """
    certificate = certify_votes(
        counts, sigma=request.sigma, confidence=confidence, noise=request.noise, anytime=anytime
    )
    return replace(
        certificate,
        seed=request.seed,
        precision=sampler.precision,
        device=sampler.device.type,
        engine=sampler.engine.identifier,
    )


def validate_image(x: Tensor) -> Tensor:
    """Check that `x` is one input with values in [0, 1].

    Args:
        x: A tensor or array of 1 to 3 dimensions, or a batch of one image.

    Returns:
        A float32 copy without a batch dimension.
    """
    if not isinstance(x, Tensor | np.ndarray):
        raise InputError(
            f"x must be a tensor, got {type(x).__name__}. "
            "For a file or a PIL image, use read_image(source, model)."
        )
    x = torch.as_tensor(x).detach().float()
    if x.dim() == 4 and len(x) == 1:
        x = x[0]
    if not 1 <= x.dim() <= 3 or x.numel() == 0:
        raise InputError(
            f"x must be one image of shape (channels, height, width), got shape {tuple(x.shape)}. "
            "For a batch, use SmoothedClassifier."
        )
    values = x.numpy(force=True)  # a torch reduction would wake its thread pool, which then spins
    minimum, maximum = values.min(), values.max()
    if not (minimum >= -_PIXEL_TOLERANCE and maximum <= 1 + _PIXEL_TOLERANCE):
        raise InputError(
            f"x must have values in [0, 1], got values from {minimum:g} to {maximum:g}. Divide "
            "8-bit values by 255, and put any normalization inside the model."
        )
    return x.clone()
