"""Early stopping, the confidence bounds, evaluation overhead and peak memory."""

import itertools
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import stn_core as stn
from benchmarks.timing import measure_seconds, time_interleaved
from scripts.markdown import print_table
from stn_core.certificates import radii
from stn_core.certificates.certificate import get_top_two_counts
from stn_core.certificates.confidence_bounds import compute_fixed_bounds
from stn_core.data.datasets import load_standard_dataset
from stn_core.data.images import to_input_tensor
from stn_core.paths import PRETRAINED

_STN_COMMAND = (sys.executable, "-m", "stn_core")
_DIGIT_PATH = str(PRETRAINED / "gallery" / "mnist" / "00-7.png")


def measure_stopping_time(name: str, sigma: float) -> str:
    """Report the median votes that decide a radius of `sigma` on 100 test images."""
    model = stn.load_model(name)
    dataset = load_standard_dataset(model.card.data, train=False)
    images = (to_input_tensor(dataset.pixels(i)) for i in range(0, len(dataset), 100))
    # A limit of 3,000 votes does not affect the median.
    certify_radius = partial(stn.certify_radius, model, sigma=sigma, confidence=0.999, n=3000)
    median = statistics.median(certify_radius(x, sigma, seed=i)[1].n for i, x in enumerate(images))
    return f"{median:,.0f} votes"


def compute_all_radii() -> None:
    """Compute the three Gaussian radii for 10,000 random count vectors."""
    rng = np.random.default_rng(0)
    counts = rng.multinomial(1000, rng.dirichlet([0.1] * 10, 10_000))
    bounds = compute_fixed_bounds(*get_top_two_counts(counts), 1000, 0.95)
    p1, p2 = bounds.p1_lower[bounds.certified], bounds.p2_upper[bounds.certified]
    radii.optimize_renyi_order(p1, p2)
    radii.compute_pixeldp_radius(p1, p2)
    radii.compute_cohen_radius(p1, p2)


def measure_peak_megabytes(*arguments: str) -> float:
    """Return the peak resident memory of the `stn` command with `arguments`."""
    # A child's peak starts at its parent's size, so a small process is the parent.
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", script, *_STN_COMMAND, *arguments]))
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def format_growth(small_megabytes: float, large_megabytes: float) -> str:
    """Format two memory sizes and their ratio."""
    ratio = large_megabytes / small_megabytes
    return f"{ratio:.3f}× ({small_megabytes:,.0f} MB to {large_megabytes:,.0f} MB)"


def measure_evaluation_efficiency(name: str, image_count: int, directory: Path) -> str:
    """Report the throughput of `stn.evaluate` on a Dataset at n = 1,000, over the sampler's."""
    model, run_indices = stn.load_model(name), itertools.count()
    test_set = load_standard_dataset(model.card.data, train=False)
    images = torch.stack([to_input_tensor(test_set.pixels(i)) for i in range(image_count)])
    labels = torch.tensor([test_set.labels[i] for i in range(image_count)])
    dataset = torch.utils.data.TensorDataset(images, labels)

    def run_evaluation() -> None:
        path = directory / f"{name}-{next(run_indices)}.tsv"
        stn.evaluate(model, dataset, path, sigma=0.5, fixed_n=True)

    def run_sampler() -> None:
        stn.certify(model, images[0], sigma=0.5, n=1000 * image_count)

    seconds = time_interleaved({"evaluate": run_evaluation, "sampler": run_sampler}, 3)
    return f"{seconds['sampler'] / seconds['evaluate']:.0%}"


def main() -> None:
    """Print one row for each measurement."""
    certify = ("certify", _DIGIT_PATH, "--model", "mnist-stn")
    evaluate = "evaluate --model mnist-stn --data mnist --sigma 0.5 --n 50".split()
    show_help = partial(subprocess.run, [*_STN_COMMAND, "--help"], check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as directory:
        peaks_by_image_count = (
            measure_peak_megabytes(*evaluate, "--images", count, "--out", f"{directory}/{count}")
            for count in ("1000", "10000")
        )
        peaks_by_n = (measure_peak_megabytes(*certify, "--n", n) for n in ("5000", "500000"))
        results = {
            "Deciding radius σ = 0.5 on MNIST at 99.9%, median": measure_stopping_time(
                "mnist-stn", 0.5
            ),
            "The same at 0.25 on CIFAR-10": measure_stopping_time("cifar10-stn", 0.25),
            "Three radii and α for 10,000 counts": f"{measure_seconds(compute_all_radii):.2f} s",
            "Peak memory, n = 5,000 to 500,000": format_growth(*peaks_by_n),
            "Peak memory, evaluating 1,000 to 10,000 images": format_growth(*peaks_by_image_count),
            "Throughput of `evaluate` over the sampler's, MNIST": measure_evaluation_efficiency(
                "mnist-stn", 60, Path(directory)
            ),
            "The same on CIFAR-10": measure_evaluation_efficiency(
                "cifar10-stn", 15, Path(directory)
            ),
            "`stn --help`": f"{time_interleaved({'help': show_help}, 3)['help']:.2f} s",
        }
    rows = [list(item) for item in results.items()]
    print_table("The library and the command line.", ["Measure", "Result"], rows)
