"""Certify a data set into a records file that an interrupted run can resume."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from stn_core.certificates.allocation import get_pilot_size
from stn_core.certificates.radii import BOUNDS
from stn_core.certificates.sequential import SequentialRadiusTest
from stn_core.data.datasets import as_dataset
from stn_core.errors import InputError, check_choice
from stn_core.evaluation.cluster import connect_executor
from stn_core.evaluation.executors import LocalExecutor, ModelSetup, VotingPlan
from stn_core.evaluation.records_file import RecordsFile, lock_output
from stn_core.evaluation.resume import check_images, check_votes, read_seed, restore_rows
from stn_core.evaluation.summary import EvaluationSummary
from stn_core.evaluation.writer import ResultGrid, build_columns
from stn_core.models.base import BaseClassifier
from stn_core.models.module_hash import hash_module
from stn_core.validation import (
    Noise,
    Precision,
    check_integer_range,
    check_radius,
    check_settings,
    resolve_seed,
)


def evaluate(
    model: nn.Module,
    data: Any,
    out: str | Path,
    *,
    sigma: float | Sequence[float],
    n: int = 1000,
    confidence: float = 0.999,
    noise: Noise = "gaussian",
    fixed_n: bool = False,
    radius: float | Sequence[float] = (),
    bound: str = "best",
    images: int | None = None,
    seed: int | None = None,
    name: str | None = None,
    precision: Precision = "auto",
    device: str | None = None,
    scheduler: str | None = None,
    data_dir: Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> EvaluationSummary:
    """Certify each image of `data` at each σ, and record its votes as a row of `out`.

    Each row is a certificate at `confidence`. Each image has its own seed, so the rows are the
    same however the run is interrupted or distributed. A warning is issued if the base
    classifier's clean accuracy is near chance.

    Args:
        model: Any module from a batch of images in [0, 1] to class scores.
        data: "mnist", "cifar10", a directory of class directories, or a Dataset or DataLoader of
            (image, label) items with pixels in [0, 1].
        out: The TSV file. An existing one is resumed if it has the same model, settings and
            pixels, and is otherwise refused and left unchanged.
        sigma: One standard deviation of the noise, or several.
        n: The most votes for one image. A pilot of about 1% chooses fewer for an image that is
            misclassified, or whose radius would grow by under 0.04σ.
        confidence: One minus each row's failure rate.
        noise: "gaussian" for ℓ2 radii, or "laplace" for ℓ1 radii.
        fixed_n: Give every image `n` votes.
        radius: Target radii. Voting stops once it is decided which of them `bound` certifies, so
            the radii are as large as `n` allows only at the targets.
        bound: The bound for `radius`.
        images: The number of evenly spaced images to take. By default all.
        seed: By default that of the file being resumed, or else a fresh one.
        name: The model's name in the records. By default its card's, or its class name.
        precision: The arithmetic of the base classifier.
        device: The device that votes. By default the fastest.
        scheduler: The address of a Dask scheduler to run on.
        data_dir: Where MNIST and CIFAR-10 are stored.
        progress: Called with the numbers of rows written and of all rows, after each window.

    Returns:
        The clean and certified accuracies. `read_records(out)` gives every image's votes.
    """
    sigmas = list(dict.fromkeys(np.atleast_1d(sigma).astype(float).tolist()))
    if not sigmas:
        raise InputError(f"sigma must have at least one value, got {sigma!r}.")
    for value in sigmas:
        check_settings(value, noise, n, confidence, seed or 0)
    radius_test = _build_radius_test(radius, bound, n, confidence, noise, fixed_n)
    if images is not None:
        check_integer_range("images", images, 1, 10**9)
    settings = _get_model_columns(model, name)
    card = model.card if isinstance(model, BaseClassifier) else None
    dataset = as_dataset(data, card, data_dir=data_dir)
    image_count = min(images or len(dataset), len(dataset))
    grid = ResultGrid([i * len(dataset) // image_count for i in range(image_count)], sigmas)
    setup = ModelSetup(model, dataset.pixels(0).shape, precision, device)

    with lock_output(out := Path(out)):
        file = RecordsFile(out, n, has_target_radii=radius_test is not None)
        seed = resolve_seed(read_seed(file) if seed is None else seed)
        is_adaptive = file.version >= 2 and not fixed_n and not radius_test
        plan = VotingPlan(n, noise, get_pilot_size(n) if is_adaptive else 0, radius_test)
        with (
            connect_executor(scheduler, setup) if scheduler else nullcontext(LocalExecutor(setup))
        ) as executor:
            engine = executor.describe_engine()
            settings |= engine._asdict() | {
                "n": n,
                "confidence": confidence,
                "noise": noise,
                "seed": seed,
                "data": dataset.name,
                "shape": "x".join(map(str, setup.shape)),
                "format": file.version,
                "pilot": plan.pilot_size,
                "asked": " ".join(map(str, radius_test.radii if radius_test else ())),
                "bound": bound,
            }
            for table in file.iter_existing_rows():
                file.check_settings(table, settings)
                restore_rows(file, table, grid)
                check_images(file, table, dataset)
                # Format 1 has no digest of the pixels, but a standard data set cannot change.
                if file.version == 1 and dataset.files:
                    check_votes(file, table, dataset, executor, noise, seed)
            file.discard_partial_row()
            count_columns = [column for column in file.columns if column.startswith("counts")]
            tasks = grid.iter_missing_tasks(dataset, seed, engine.num_classes)
            for window, result in executor.iter_windows(tasks, plan):
                values = build_columns(window, result, dataset, plan, confidence, count_columns)
                file.append_rows(settings, values)
                grid.add_rows(values)
                if progress:
                    progress(grid.count_rows(), grid.radii.size)

    summary = EvaluationSummary(
        path=out,
        radii=dict(zip(sigmas, grid.radii.T, strict=True)),
        clean_accuracy=float(grid.is_base_correct.mean()) if file.version >= 2 else None,
        num_classes=engine.num_classes,
        n=n,
        confidence=confidence,
        bound=bound,
        seed=seed,
        target_radii=radius_test.radii if radius_test else (),
    )
    if summary.is_near_chance:
        warnings.warn(
            f"The clean accuracy is {summary.clean_accuracy:.1%}, near chance for "
            f"{summary.num_classes} classes, so noise is not the cause of a low certified "
            "accuracy. Check the model's weights, its mean and std, and the order of its classes.",
            stacklevel=2,
        )
    return summary


def _build_radius_test(
    radius: float | Sequence[float],
    bound: str,
    n: int,
    confidence: float,
    noise: Noise,
    fixed_n: bool,
) -> SequentialRadiusTest | None:
    radii = tuple(np.unique(radius).astype(float).tolist())
    for value in radii:
        check_radius(value)
    check_choice("bound", bound, ["best", *BOUNDS[noise]])
    if bound != "best" and not radii:
        raise InputError(
            f"bound goes with a radius, got bound={bound!r} and none. Without a radius, the "
            "records serve every bound."
        )
    if fixed_n and radii:
        raise InputError(f"fixed_n cannot apply with a radius, which stops early; got {radii}.")
    return SequentialRadiusTest(radii, bound, n, confidence, noise) if radii else None


def _get_model_columns(model: nn.Module, name: str | None) -> dict[str, object]:
    """The `model` and `sha256` columns. A card's values are used only for unchanged weights."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"model must be a torch.nn.Module, got {type(model).__name__}. "
            "For a name, use load_model(name)."
        )
    if not isinstance(model, BaseClassifier):
        return {"model": name or type(model).__name__, "sha256": hash_module(model)}
    if not model.matches_card():
        return {"model": name or f"{model.card.name} (modified)", "sha256": hash_module(model)}
    return {"model": name or model.card.name, "sha256": model.card.sha256}
