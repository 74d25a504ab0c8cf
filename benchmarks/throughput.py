"""Compares the throughput of `stn.certify` with ART and a plain float32 loop."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from torch import Tensor, nn

import stn_core as stn
from benchmarks.timing import measure_seconds, time_interleaved
from stn_core.validation import Precision

SIGMA = 0.25
HEADER = ["Network", "n", "ART (batch)", "Plain loop (batch)", "Ours", "Ratio"]
# Takes the model, the image, n and the batch size.
Peer = Callable[[nn.Module, Tensor, int, int], object]


@torch.inference_mode()
def run_plain_loop(model: nn.Module, image: Tensor, n: int, batch_size: int) -> list[int]:
    """Count `n` votes as the reference code of Cohen et al. does, on the device of `model`."""
    image, labels = image.to(next(model.parameters()).device), []
    for start in range(0, n, batch_size):
        noise = torch.randn(min(batch_size, n - start), *image.shape, device=image.device)
        labels.append(model(image + SIGMA * noise).argmax(1))
    return torch.cat(labels).bincount().tolist()


def run_art(model: nn.Module, image: Tensor, n: int, batch_size: int) -> object:
    """Certify `image` with ART from `n` votes, on the device of `model`, which has a card."""
    peer = PyTorchRandomizedSmoothing(
        # ART calls the children of a Sequential itself, which would skip a subclass's `forward`.
        nn.Sequential(model),
        nn.CrossEntropyLoss(),
        tuple(image.shape),
        len(model.card.classes),  # type: ignore[union-attr, arg-type]
        device_type="gpu" if next(model.parameters()).is_cuda else "cpu",
        sample_size=1,  # the default of 32 selection votes would be extra work
        scale=SIGMA,
    )
    return peer.certify(image[None].numpy(), n=n, batch_size=batch_size)


def find_best_batch_size(
    peer: Peer, model: nn.Module, image: Tensor, batch_sizes: Sequence[int]
) -> int:
    """Return the one of `batch_sizes` at which `peer` is fastest, by the better of two trials."""

    def measure_trial(batch_size: int) -> float:
        trial = partial(peer, model, image, max(batch_sizes), batch_size)
        return min(measure_seconds(trial), measure_seconds(trial))

    return min(batch_sizes, key=measure_trial)


def compare_throughput(
    name: str,
    model: nn.Module,
    n: int,
    batch_sizes: Sequence[int],
    *,
    rounds: int = 3,
    precision: Precision = "auto",
    device: str = "cpu",
    art_vote_count: int | None = None,
) -> list[str]:
    """Measure the votes per second of a whole certificate, after a warm-up call.

    Args:
        name: The row's label.
        model: A result of `load_model`.
        n: Votes per call.
        batch_sizes: The peers' candidate batch sizes. Each peer runs at its best one.
        rounds: The number of interleaved rounds.
        precision: The precision of `stn.certify`. The peers run in torch's default float32.
        device: The device of all three.
        art_vote_count: Fewer votes per call for ART, whose memory grows with `n`.

    Returns:
        A row for `HEADER`. The ratio is to the faster peer.
    """
    image = torch.rand(model.card.input_shape)  # type: ignore[union-attr, arg-type]
    certify = partial(stn.certify, model, image, sigma=SIGMA, precision=precision, device=device)
    actual_precision = certify(n=n).precision
    peer_model = copy.deepcopy(model).to(device).eval()
    plain_batch_size = find_best_batch_size(run_plain_loop, peer_model, image, batch_sizes)
    art_batch_size = find_best_batch_size(run_art, peer_model, image, batch_sizes)
    vote_counts = {"art": art_vote_count or n, "plain": n, "stn": n}
    functions: dict[str, Callable[[], object]] = {
        "art": partial(run_art, peer_model, image, vote_counts["art"], art_batch_size),
        "plain": partial(run_plain_loop, peer_model, image, n, plain_batch_size),
        "stn": partial(certify, n=n),
    }
    durations = time_interleaved(functions, rounds)
    rates = {key: vote_counts[key] / seconds for key, seconds in durations.items()}
    return [
        name,
        f"{n:,}",
        f"{rates['art']:,.0f} ({art_batch_size})",
        f"{rates['plain']:,.0f} ({plain_batch_size})",
        f"{rates['stn']:,.0f} ({actual_precision})",
        f"**{rates['stn'] / max(rates['art'], rates['plain']):.2f}×**",
    ]
