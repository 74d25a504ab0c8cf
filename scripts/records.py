"""Regenerate the vote records in pretrained/records: `python -m scripts.records [MODEL...]`.

Unfinished runs stay in runs/, and the same command resumes them.
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import stn_core as stn
from stn_core.evaluation.pretrained_records import RECORDS_DIRECTORY, compress_records
from stn_core.models.card import read_card
from stn_core.paths import get_data_directory, write_atomically

RADIUS_RECORDS_DIRECTORY = RECORDS_DIRECTORY / "radius"
IMAGE_COUNT, PHOTO_COUNT = 1000, 700
SIGMAS = {
    "mnist": (0.25, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0, 1.2),
    "cifar10": (0.08, 0.12, 0.18, 0.25, 0.35, 0.5, 0.7, 1.0),
    "imagenet": (0.12, 0.25, 0.5),
}
_RECIPE_BUDGETS = {
    **dict.fromkeys(("stn", "gaussian", "margin", "consistency"), 10_000),
    **dict.fromkeys(("stn-laplace", "plain"), 1000),
}
# The most votes for one image, by model.
BUDGETS = {
    **{f"{data}-{key}": n for data in ("mnist", "cifar10") for key, n in _RECIPE_BUDGETS.items()},
    "mnist-margin": 100_000,
    "imagenet-stn": 300,
    "imagenet-plain": 300,
}
# Records with `--radius`, for docs/results.md: σ, bound, radii and budget.
RADIUS_RUNS: dict[str, list[tuple[float, str, tuple[float, ...], int]]] = {
    "mnist-stn": [(0.7, "cohen", (0, 1.58), 30_000), (0.7, "renyi", (0, 1.58), 30_000)],
    "cifar10-margin": [
        (0.12, "cohen", (0.25,), 100_000),
        (0.25, "cohen", (0.5,), 100_000),
        (0.5, "cohen", (1,), 100_000),
    ],
}


def evaluate_model(name: str, file_name: str, **options: Any) -> Path:
    """Evaluate the pretrained model `name` with `options`, and return the file in runs/."""
    model = stn.load_model(name)
    card, photo_directory = model.card, get_data_directory() / "photos" / "test"
    data, image_count = (photo_directory, PHOTO_COUNT) if card.base else (card.data, IMAGE_COUNT)
    output_file = Path("runs") / card.sha256[:12] / file_name
    # A fixed seed is valid here, because the test images were chosen before any noise.
    stn.evaluate(model, data, output_file, noise=card.noise, images=image_count, seed=0, **options)
    return output_file


def record_model(name: str) -> None:
    """Write all records of the pretrained model `name`."""

    def write_records(path: Path, content: bytes) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
        print(f"Wrote {path.name}", flush=True)

    n, sigmas = BUDGETS[name], SIGMAS[read_card(name).data]
    file = evaluate_model(name, f"{name}.n{n}.tsv", sigma=sigmas, n=n)
    write_records(RECORDS_DIRECTORY / f"{file.name}.gz", compress_records(file))
    for sigma, bound, radii, n in RADIUS_RUNS.get(name, []):
        file_name = f"{name}.{sigma:g}.{bound}.tsv"
        file = evaluate_model(name, file_name, sigma=sigma, n=n, radius=radii, bound=bound)
        content = gzip.compress(file.read_bytes(), mtime=0)
        write_records(RADIUS_RECORDS_DIRECTORY / f"{file_name}.gz", content)


if __name__ == "__main__":
    for model_name in sys.argv[1:] or BUDGETS:
        record_model(model_name)
