"""Start-up time and throughput on the CPU, beside the release checkout in $STN_BASELINE."""

import os
import statistics
import subprocess
import sys
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.timing import time_interleaved
from scripts.markdown import print_table
from stn_core.paths import PRETRAINED

_ROUNDS = 3
# Prints the votes per second of one model. It uses only what every release has.
_THROUGHPUT_SCRIPT = """
import sys, timeit, torch, stn_core as stn
model, n = stn.load_model(sys.argv[1]), int(sys.argv[2])
image = torch.rand(model.card.input_shape)
certify = lambda: stn.certify(model, image, sigma=0.25, n=n, device="cpu")
print(n / min(timeit.repeat(certify, number=1, repeat=4)))
"""
# The model, its gallery, the number of images and n.
_STARTUP_CASES = (
    ("mnist-stn", "mnist", 1, 1000),
    ("cifar10-stn", "cifar10", 1, 1000),
    ("mnist-stn", "mnist", 100, 100),
    ("cifar10-stn", "cifar10", 100, 100),
    ("imagenet-stn", "photos", 1, 100),
)


def run_python(checkout: Path, *arguments: str) -> str:
    """Run Python with `arguments` on the code in `checkout`, and return its standard output."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=checkout, env=environment, check=True, capture_output=True, text=True
    ).stdout


def compare_startup(
    checkouts: list[Path], model: str, gallery: str, image_count: int, n: int
) -> list[str]:
    """Return a row with the wall time of a whole `stn certify` process in each checkout."""
    paths = sorted(map(str, (PRETRAINED / "gallery" / gallery).iterdir()))
    command = ["-m", "stn_core", "certify", "--model", model, "--device", "cpu"]
    run_python(checkouts[-1], *command, "--n", "1", paths[0])  # fills the int8 cache
    command += ["--n", str(n), *islice(cycle(paths), image_count)]
    functions = {i: partial(run_python, path, *command) for i, path in enumerate(checkouts)}
    seconds = list(time_interleaved(functions, _ROUNDS).values())
    ratio = [f"**{seconds[1] / seconds[0]:.0%}**"] if len(seconds) > 1 else []
    return [model, str(image_count), f"{n:,}", *(f"{each:.2f} s" for each in seconds), *ratio]


def compare_throughput(checkouts: list[Path], model: str, n: int) -> list[str]:
    """Return a row with the median votes per second of `model` in both checkouts."""
    rounds = [
        [float(run_python(path, "-c", _THROUGHPUT_SCRIPT, model, str(n))) for path in checkouts]
        for _ in range(5)
    ]
    baseline, current = map(statistics.median, zip(*rounds, strict=True))
    return [model, f"{n:,}", f"{baseline:,.0f}", f"{current:,.0f}", f"**{current / baseline:.0%}**"]


def main() -> None:
    """Print start-up times, and with a baseline also their ratios and the throughput."""
    baseline = os.getenv("STN_BASELINE")
    checkouts = [*([Path(baseline)] if baseline else []), Path(__file__).resolve().parents[1]]
    columns = ["Baseline", "This checkout", "Ratio"] if baseline else ["This checkout"]
    print_table(
        "Wall time of `stn certify`." + ("" if baseline else " Give --baseline for ratios."),
        ["Network", "Images", "n", *columns],
        [compare_startup(checkouts, *case) for case in _STARTUP_CASES],
    )
    if baseline:
        cases = (("mnist-stn", 10_000), ("cifar10-stn", 3000))
        rows = [compare_throughput(checkouts, *case) for case in cases]
        print_table("Votes per second.", ["Network", "n", *columns], rows)
