"""The `stn train` command."""

import math
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from stn_core.cli.custom_model import add_custom_model_options
from stn_core.cli.options import (
    DataDirOption,
    DeviceOption,
    NoiseOption,
    create_progress_bar,
    parse_size_option,
)
from stn_core.errors import InputError
from stn_core.models.card import Card
from stn_core.models.spec import ExternalModelSpec
from stn_core.training.plan import Plan, format_path
from stn_core.training.recipes import RECIPES

_AUTOMATIC = "depends on the data and the model"


@add_custom_model_options
def train(
    data: Annotated[str, typer.Option(help="mnist, cifar10, or a directory of class directories.")],
    recipe: Annotated[
        str,
        typer.Option(help="; ".join(f"{k} {v.summary}" for k, v in RECIPES.items()) + "."),
    ],
    out: Annotated[Path, typer.Option(help="The output directory for the weights and their card.")],
    noise: NoiseOption = "gaussian",
    epochs: Annotated[
        int | None, typer.Option(help="Passes over the data.", show_default=_AUTOMATIC)
    ] = None,
    sigma_min: Annotated[
        float | None,
        typer.Option(parser=parse_size_option, metavar="SIZE", help="The smallest σ to train for."),
    ] = None,
    sigma_max: Annotated[
        float | None,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="The largest σ to train for.",
            show_default=_AUTOMATIC,
        ),
    ] = None,
    sigma_power: Annotated[
        float | None,
        typer.Option(
            help="Each image's σ is at the fraction u^power of the range, with u uniform. "
            "Above 1 favors small σ.",
            show_default=_AUTOMATIC,
        ),
    ] = None,
    weight: Annotated[
        float | None,
        typer.Option(
            help="γ for stn, λ for consistency and margin, β for trades.", show_default=_AUTOMATIC
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="The ℓ∞ size for trades and madry.",
            show_default=_AUTOMATIC,
        ),
    ] = None,
    attack_steps: Annotated[
        int | None, typer.Option(help="PGD steps for trades and madry.", show_default=_AUTOMATIC)
    ] = None,
    smoothadv: Annotated[
        float | None,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="The ℓ2 size of an adversarial step on the noisy copies, for larger radii.",
        ),
    ] = None,
    width: Annotated[
        float | None,
        typer.Option(help="Multiply a new network's channels by this.", show_default="1"),
    ] = None,
    stem: Annotated[
        bool,
        typer.Option(
            "--stem",
            help="Start a new network with a convolution at full resolution, for trades and "
            "madry on digits.",
        ),
    ] = False,
    soft: Annotated[
        bool, typer.Option("--soft", help="Use SiLU and average pooling, for larger radii.")
    ] = False,
    mirror: Annotated[
        bool,
        typer.Option(
            "--mirror",
            help="Average the logits of a photo and its mirror image, for larger radii at half "
            "the speed.",
        ),
    ] = False,
    no_augment: Annotated[
        bool, typer.Option("--no-augment", help="Do not shift or flip the training images.")
    ] = False,
    bend: Annotated[
        float, typer.Option(help="The size of an elastic deformation of the images, in pixels.")
    ] = 0,
    learning_rate: Annotated[
        float | None, typer.Option(help="The peak learning rate.", show_default=_AUTOMATIC)
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Images per step.", show_default=_AUTOMATIC)
    ] = None,
    holdout: Annotated[
        int, typer.Option(help="Training images to set aside and measure on, to compare settings.")
    ] = 0,
    measure_on: Annotated[
        str | None, typer.Option(help="A directory of test images, to measure on instead.")
    ] = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            help="A model to fine-tune, named as for --model. A ConvNet from `stn train` is "
            "trained whole; any other model is frozen and gets a new head.",
            show_default="imagenet-stn for large photos, else a new ConvNet",
        ),
    ] = None,
    train_all: Annotated[
        bool, typer.Option("--train-all", help="Train the backbone too. This is slow on a CPU.")
    ] = False,
    seed: Annotated[
        int, typer.Option(help="Seed of the initial weights, the batch order and the noise.")
    ] = 0,
    device: DeviceOption = None,
    data_dir: DataDirOption = None,
    *,
    spec: ExternalModelSpec,
) -> None:
    """Train or fine-tune one model for a whole range of σ.

    If the run is interrupted, the same command resumes it. Without --start-from, --shape sets the
    input size of a new ConvNet.

    Example: stn train --data mnist --recipe stn --out my-mnist
    """
    arguments: dict[str, Any] = {**locals(), **spec}
    if "classes" in spec:
        raise InputError("--classes does not apply: the class names are those of --data.")
    plan = Plan(**{f.name: arguments[f.name] for f in fields(Plan) if f.name in arguments})
    from stn_core.training.run import train as run_training

    with create_progress_bar() as bar:
        task = bar.add_task("Loading", total=None)

        def show_progress(step: int, step_count: int, loss: float) -> None:
            text = "Computing features" if math.isnan(loss) else f"Training, loss {loss:.2f}"
            if step == 1:  # fine-tuning may have two stages
                bar.reset(task)
            bar.update(task, completed=step, total=step_count, description=text)

        card = run_training(
            plan,
            out,
            data_dir=data_dir,
            device=device,
            progress=show_progress,
            report=lambda message: print(message, file=sys.stderr),
        )
    print(_format_summary(card, out))


def _format_summary(card: Card, directory: Path) -> str:
    from stn_core.models.external import is_factory_name

    options = ["--model", format_path(directory)]
    if (config := card.finetuned) and not config.copy_name and is_factory_name(config.name):
        options += ["--factory", config.name]
    assert card.accuracy
    noisy = ", ".join(f"{a:.1%} at σ = {sigma:g}" for sigma, a in card.accuracy.noisy.items())
    return (
        f"Wrote {directory}. Use it with {shlex.join(options)}\n"
        f"On {card.accuracy.measured_on} ({card.accuracy.images:,}): {card.accuracy.clean:.2%} "
        f"clean; one noisy draw {noisy}."
    )
