"""Compare values of STN's γ by certified accuracy on held-out training images.

Usage: `python -m scripts.tune_stability_weight DATA [WEIGHT...]`. A weight of 0 trains with the
gaussian recipe, as the baseline.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import stn_core as stn
from stn_core.data.datasets import load_standard_dataset
from stn_core.data.images import to_input_tensor

WEIGHTS = {"mnist": (0, 2, 4, 8, 16), "cifar10": (0, 1, 2, 4, 6, 10)}
EPOCHS = {"mnist": 15, "cifar10": 30}
# The σ at which each radius is certified.
SIGMA_BY_RADIUS = {
    "mnist": {1.0: 0.5, 1.5: 0.7, 2.0: 1.0},
    "cifar10": {0.25: 0.18, 0.5: 0.35, 1.0: 0.5},
}
HOLDOUT_COUNT, VOTE_COUNT, CONFIDENCE = 2000, 1000, 0.95


def run_pilot(data: str, weight: float) -> None:
    """Train one network without the holdout, and print its certified accuracy there."""
    plan = stn.Plan(
        data=data,
        recipe="stn" if weight else "gaussian",
        weight=weight or None,
        epochs=EPOCHS[data],
        batch_size=500,
        holdout=HOLDOUT_COUNT,
    )
    dataset = load_standard_dataset(data, train=True)
    holdout = [
        (to_input_tensor(dataset.pixels(index)), int(dataset.labels[index]))
        for index in range(len(dataset) - HOLDOUT_COUNT, len(dataset))
    ]
    certified = {}
    with TemporaryDirectory() as directory:
        card = stn.train(plan, Path(directory, "pilot"))
        model = stn.load_model(Path(directory, "pilot"))
        for radius, sigma in SIGMA_BY_RADIUS[data].items():
            file = Path(directory, f"{sigma}.tsv")
            stn.evaluate(model, holdout, file, sigma=sigma, n=VOTE_COUNT, seed=0)
            radii = stn.certified_radii(stn.read_records(file)[0], confidence=CONFIDENCE)
            certified[radius] = round(float(stn.certified_accuracy(radii, radius)), 4)
    assert card.accuracy
    print(f"{data}, γ = {weight:g}: clean {card.accuracy.clean}, certified by radius {certified}")


if __name__ == "__main__":
    for pilot_weight in map(float, sys.argv[2:] or WEIGHTS[sys.argv[1]]):
        run_pilot(sys.argv[1], pilot_weight)
