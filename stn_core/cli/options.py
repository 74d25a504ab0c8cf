"""Options and output that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from stn_core.errors import InputError
from stn_core.validation import Noise, Precision, parse_size


def parse_size_option(text: str) -> float:
    """Parse an option value in pixel units.

    Args:
        text: A decimal such as `0.25`, or a fraction such as `64/255`.

    Returns:
        The value as a float.

    Raises:
        typer.BadParameter: If `text` is not a number. Typer adds the name of the option.
    """
    try:
        return parse_size(str(text))
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


ModelOption = Annotated[
    str,
    typer.Option(
        help="A name from `stn models`, a directory written by `stn train`, timm:NAME, a "
        "torchvision name, or package.module:factory."
    ),
]
ConfidenceOption = Annotated[
    float,
    typer.Option(help="Confidence level: at 0.999, at most 1 certificate in 1,000 is false."),
]
SeedOption = Annotated[
    int | None,
    typer.Option(
        help="Seed of the noise, to repeat a result. A certificate holds only if the image was "
        "chosen without knowledge of the seed.",
        show_default="drawn at random and recorded",
    ),
]
NoiseOption = Annotated[
    Noise, typer.Option(help="Gaussian noise certifies an ℓ2 radius, Laplace noise an ℓ1 radius.")
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(help="Numeric precision of inference. auto selects the fastest on this machine."),
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or mps.", show_default="cuda if available, else cpu")
]
DataDirOption = Annotated[
    Path | None,
    typer.Option(
        envvar="STN_DATA_DIR",
        help="Directory that stores MNIST and CIFAR-10.",
        show_default="the user cache directory",
    ),
]


def create_progress_bar() -> Progress:
    """Create a progress bar that shows the remaining time.

    Returns:
        A bar that writes to standard error, so that standard output can be piped.
    """
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=2,
    )
