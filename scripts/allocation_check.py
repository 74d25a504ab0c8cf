"""Compare adaptive and fixed-n records on the same noise: `python -m scripts.allocation_check`."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import stn_core as stn
from stn_core.evaluation.curves import compute_average_radius
from stn_core.validation import resolve_seed


def main(
    models: Annotated[list[str], typer.Argument(help="Models of MNIST or CIFAR-10.")],
    sigma: float = 0.25,
    n: Annotated[int, typer.Option("--n")] = 10_000,
    images: int = 1000,
    seed: int | None = None,
) -> None:
    """Print the fraction of the votes that adaptive records take, and the accuracy they lose."""
    seed, radii = resolve_seed(seed), sigma * np.arange(4)
    print(f"σ = {sigma:g}, n = {n:,}, {images:,} test images, 99.9% confidence, seed {seed}\n")
    titles = ["Model", "Votes", *(f"r = {radius:g}" for radius in radii), "Average radius"]
    print("|", " | ".join([*titles, "Largest gap at any radius"]), "|")
    print("|" + " --- |" * (len(titles) + 1))
    for name in models:
        model = stn.load_model(name)
        with tempfile.TemporaryDirectory() as directory:
            paths = {fixed_n: Path(directory, f"{fixed_n}.tsv") for fixed_n in (False, True)}
            for fixed_n, path in paths.items():
                data = model.card.data
                stn.evaluate(
                    model, data, path, sigma=sigma, n=n, fixed_n=fixed_n, images=images, seed=seed
                )
            [adaptive], [fixed] = map(stn.read_records, paths.values())
        pair = adaptive.stated, fixed.stated
        steps = np.concatenate(pair).clip(0)
        gaps = np.subtract(*(stn.certified_accuracy(each, steps) for each in pair))
        accuracies = zip(*(stn.certified_accuracy(each, radii) for each in pair), strict=True)
        cells = [
            name,
            f"{(adaptive.compute_mean_votes() or 0) / n:.1%}",
            *(f"{first:.1%} / {second:.1%}" for first, second in accuracies),
            " / ".join(f"{compute_average_radius(each):.3f}" for each in pair),
            f"{100 * np.abs(gaps).max():.1f} points",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    print("\nEach pair is adaptive / fixed-n. Votes include the pilot.")


if __name__ == "__main__":
    typer.run(main)
