"""The certified accuracy of the small networks in int8 and in float32, on the same noise."""

import tempfile
from pathlib import Path

import numpy as np

import stn_core as stn
from scripts.markdown import print_table
from stn_core.certificates.confidence_bounds import Floats
from stn_core.validation import Precision

SIGMAS = (0.25, 0.5)
RADII_IN_SIGMAS = np.array([0, 0.5, 1])
IMAGE_COUNT, VOTE_COUNT = 500, 100


def measure_certified_accuracy(name: str, precision: Precision) -> Floats:
    """Return the certified accuracy of the model `name`: a row per σ, a column per radius."""
    model = stn.load_model(name)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "votes.tsv"
        stn.evaluate(
            model,
            model.card.data,
            path,
            sigma=SIGMAS,
            n=VOTE_COUNT,
            fixed_n=True,
            images=IMAGE_COUNT,
            seed=0,
            precision=precision,
            device="cpu",
        )
        runs = zip(stn.read_records(path), SIGMAS, strict=True)
    return np.array([stn.certified_accuracy(run.stated, s * RADII_IN_SIGMAS) for run, s in runs])


def main() -> None:
    """Print the difference between the precisions."""
    rows = []
    for name in ("mnist-stn", "cifar10-stn"):
        quantized = measure_certified_accuracy(name, "int8")
        changes = 100 * (quantized - measure_certified_accuracy(name, "float32"))
        rows.append([name, *(" / ".join(f"{change:+.1f}" for change in row) for row in changes)])
    print_table(
        "int8 minus float32, in points of certified accuracy at radius 0 / σ/2 / σ "
        f"({IMAGE_COUNT:,} test images, n = {VOTE_COUNT}, 99.9%).",
        ["Network", *(f"σ = {sigma}" for sigma in SIGMAS)],
        rows,
    )
