"""`stn evaluate`"""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from stn_core.cli.custom_model import add_custom_model_options
from stn_core.cli.options import (
    ConfidenceOption,
    DataDirOption,
    DeviceOption,
    ModelOption,
    NoiseOption,
    PrecisionOption,
    SeedOption,
    create_progress_bar,
    parse_size_option,
)
from stn_core.models.spec import ExternalModelSpec
from stn_core.validation import check_settings


@add_custom_model_options
def evaluate(
    model: ModelOption,
    data: Annotated[
        str,
        typer.Option(
            help="mnist or cifar10 for the test set, or a directory of class directories."
        ),
    ],
    sigma: Annotated[
        list[float],
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="The noise's standard deviation: 0.25 or 64/255. Can be repeated.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The TSV file to write or to resume.")],
    n: Annotated[
        int,
        typer.Option(
            "--n",
            help="The most votes for one image at one σ. An image gets fewer if it is "
            "misclassified, or if more would add little radius.",
        ),
    ] = 1000,
    fixed_n: Annotated[bool, typer.Option("--fixed-n", help="Give every image n votes.")] = False,
    radius: Annotated[
        list[float] | None,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="Compute only the certified accuracy at this radius, which needs few of the n "
            "votes. Can be repeated.",
        ),
    ] = None,
    bound: Annotated[
        str, typer.Option(help="The bound for --radius: best, or a name such as renyi.")
    ] = "best",
    images: Annotated[
        int | None,
        typer.Option(help="The number of evenly spaced images to take.", show_default="all"),
    ] = None,
    confidence: ConfidenceOption = 0.999,
    noise: NoiseOption = "gaussian",
    seed: SeedOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The Dask scheduler to run on.")
    ] = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = None,
    data_dir: DataDirOption = None,
    *,
    spec: ExternalModelSpec,
) -> None:
    """Certify a data set, and record every image's votes.

    The same command resumes an interrupted run, with the seed in its file. `stn report` and the
    app's Compare and Choose σ pages read the file.

    Example: stn evaluate --model mnist-stn --data mnist --sigma 0.5 --sigma 1 --out votes.tsv
    """
    for value in sigma:
        check_settings(value, noise, n, confidence, seed or 0)

    from stn_core.evaluation.run import evaluate as evaluate_dataset
    from stn_core.models.storage import load_model

    classifier = load_model(model, **spec)
    notes = [classifier.card.describe_mismatch(value, noise) for value in sorted(sigma)[::-1]]
    if note := next(filter(None, notes), None):
        print(f"Note: {note}", file=sys.stderr)
    with create_progress_bar() as bar, warnings.catch_warnings(record=True) as caught:
        task = bar.add_task("Certifying", total=None)
        summary = evaluate_dataset(
            classifier,
            data,
            out,
            sigma=sigma,
            n=n,
            fixed_n=fixed_n,
            radius=radius or (),
            bound=bound,
            confidence=confidence,
            noise=noise,
            images=images,
            seed=seed,
            precision=precision,
            device=device,
            scheduler=scheduler,
            data_dir=data_dir,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    print(summary)
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
