"""Remake the fine-tuning table of docs/own-model.md: `python -m scripts.finetune_example DIR`.

It groups photos/train and photos/test of the data directory into four classes, and runs
`stn train` with default settings and `stn evaluate` for each backbone and recipe.
"""

import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Annotated

import torch
import typer

import stn_core as stn
from stn_core.data.datasets import as_dataset
from stn_core.models.imagenet import get_wordnet_ids
from stn_core.paths import get_data_directory
from stn_core.training.data import load_tensors

BACKBONES = ["timm:deit_small_patch16_224.fb_in1k", "timm:resnet50.a1_in1k"]
RECIPES = ["stn", "plain"]
SIGMA = RADIUS = 0.25
# The ImageNet class indices of each class. The grouping is model-labelled.
# fmt: off
CLASS_GROUPS = {
    "arthropod": [*range(70, 80), *range(118, 127), *range(300, 327)],
    "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
    "building": [
        425, 437, 442, 449, 483, 497, 498, 500, 525, 538, 540, 580, 634, 649, 660, 663, 668, 682,
        698, 718, 727, 743, 821, 832, 839, 853, 858, 863, 873, 884, 888, 900, 915,
    ],
    "vehicle": [
        403, 407, 436, 468, 472, 484, 510, 511, 547, 554, 555, 561, 565, 569, 575, 576, 586, 595,
        603, 609, 625, 627, 628, 654, 656, 661, 665, 670, 671, 675, 705, 717, 724, 734, 751, 757,
        779, 780, 803, 814, 817, 820, 829, 833, 847, 864, 866, 867, 871, 874, 914,
    ],
}
# fmt: on


def group_photos(source: Path, destination: Path) -> None:
    """Copy the WordNet id directories of `source` into a directory for each class group."""
    for group, indices in CLASS_GROUPS.items():
        for wordnet_id in (get_wordnet_ids()[index] for index in indices):
            if (source / wordnet_id).is_dir():
                target = destination / group / wordnet_id
                shutil.copytree(source / wordnet_id, target, dirs_exist_ok=True)


def run_stn(command: str, **options: object) -> float:
    """Run an `stn` command in a new process, and return its wall time in seconds."""
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "stn_core", command, *arguments], check=True)
    return time.perf_counter() - start_time


def compute_clean_accuracy(model_directory: Path, test_directory: Path) -> float:
    """Return the base classifier's accuracy on `test_directory`, without noise."""
    model = stn.load_model(model_directory)
    images, labels = load_tensors(as_dataset(test_directory, model.card), torch.device("cpu"))
    with torch.no_grad():
        logits = torch.cat([model(batch / 255) for batch in images.split(8)])
    return float((logits.argmax(1) == labels).float().mean())


def main(
    directory: Annotated[Path, typer.Argument(help="A new directory for photos and models.")],
    backbone: list[str] = BACKBONES,
    recipe: list[str] = RECIPES,
    n: Annotated[int, typer.Option(help="The most votes per image.")] = 500,
    images: Annotated[int, typer.Option(help="How many test photos to certify.")] = 100,
) -> None:
    """Print a Markdown table with a row for each backbone and recipe."""
    for split in ("train", "test"):
        group_photos(get_data_directory() / "photos" / split, directory / split)
    trained, test_directory = {}, directory / "test"
    for start_from, recipe_name in product(backbone, recipe):
        model = directory / f"{start_from.rpartition(':')[2]}-{recipe_name}"
        options = {"start_from": start_from, "recipe": recipe_name, "out": model}
        seconds = run_stn("train", data=directory / "train", **options)
        trained[model] = f"`{start_from}`", recipe_name, f"{seconds:.0f} s"
        print(f"Trained {model.name} in {seconds:.0f} s.", flush=True)
    rows = [f"| Backbone | Recipe | Time | Clean | Certified at {RADIUS} |", "| --- " * 5 + "|"]
    for model, cells in trained.items():
        clean, records = compute_clean_accuracy(model, test_directory), Path(f"{model}.tsv")
        options = {"sigma": SIGMA, "radius": RADIUS, "n": n, "seed": 0, "out": records}
        run_stn("evaluate", model=model, data=test_directory, images=images, **options)
        certified = (stn.certified_radii(stn.read_records(records)[0]) >= RADIUS).mean()
        rows.append(f"| {' | '.join(cells)} | {clean:.1%} | {certified:.0%} |")
    print("\n".join(rows))


if __name__ == "__main__":
    typer.run(main)
