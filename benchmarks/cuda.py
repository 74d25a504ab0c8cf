"""Throughput on CUDA, for one certificate at a large n and for a data set at a small n."""

import copy
import tempfile
from pathlib import Path

import torch

import stn_core as stn
from benchmarks import throughput
from benchmarks.timing import measure_seconds
from scripts.markdown import print_table

_BATCH_SIZES = (1000, 4000)
_EVALUATION_VOTES, _EVALUATION_IMAGES = 1000, 1000
_PLAIN_LOOP_IMAGES, _ART_IMAGES = 200, 5


def compare_evaluation(name: str) -> list[str]:
    """Return a row of images per second for the pretrained model `name`, at a fixed n."""
    model = stn.load_model(name)
    images = torch.rand(_EVALUATION_IMAGES, *model.card.input_shape)
    peer_model, rates = copy.deepcopy(model).cuda(), []
    for peer, count in (
        (throughput.run_art, _ART_IMAGES),
        (throughput.run_plain_loop, _PLAIN_LOOP_IMAGES),
    ):

        def run_peer(peer: throughput.Peer = peer, count: int = count) -> None:
            for image in images[:count]:
                peer(peer_model, image, _EVALUATION_VOTES, _EVALUATION_VOTES)

        peer(peer_model, images[0], _EVALUATION_VOTES, _EVALUATION_VOTES)
        rates.append(count / measure_seconds(run_peer))
    with torch.no_grad():
        dataset = list(zip(images, peer_model(images.cuda()).argmax(1).tolist(), strict=True))
    with tempfile.TemporaryDirectory() as directory:

        def run_evaluation(image_count: int) -> None:
            stn.evaluate(
                model,
                dataset[:image_count],
                Path(directory) / f"{image_count}.tsv",
                sigma=throughput.SIGMA,
                n=_EVALUATION_VOTES,
                fixed_n=True,
                device="cuda",
            )

        run_evaluation(50)
        rate = _EVALUATION_IMAGES / measure_seconds(lambda: run_evaluation(_EVALUATION_IMAGES))
    return [name, *(f"{each:,.0f}" for each in (*rates, rate)), f"**{rate / max(rates):.2f}×**"]


def main() -> None:
    """Print the tables for `stn.certify` and `stn.evaluate`."""
    if not torch.cuda.is_available():
        raise SystemExit("The cuda part needs a CUDA device.")
    names = ("mnist-stn", "cifar10-stn")
    rows = [
        throughput.compare_throughput(
            name, stn.load_model(name), 100_000, _BATCH_SIZES, device="cuda", art_vote_count=4000
        )
        for name in names
    ]
    print_table(f"Votes per second on {torch.cuda.get_device_name()}.", throughput.HEADER, rows)
    print_table(
        f"Images per second at a fixed n = {_EVALUATION_VOTES:,}.",
        ["Network", "ART", "Plain loop", "stn.evaluate", "Ratio"],
        [compare_evaluation(name) for name in names],
    )
