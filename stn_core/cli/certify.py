"""The `stn certify` command."""

from pathlib import Path
from typing import Annotated

import typer

from stn_core.cli.custom_model import add_custom_model_options
from stn_core.cli.options import (
    ConfidenceOption,
    DeviceOption,
    NoiseOption,
    PrecisionOption,
    SeedOption,
    parse_size_option,
)
from stn_core.errors import InputError
from stn_core.models.spec import ExternalModelSpec
from stn_core.runtime import pause_garbage_collector
from stn_core.validation import check_radius, check_settings, resolve_seed


@add_custom_model_options
def certify(
    images: Annotated[
        list[Path],
        typer.Argument(metavar="IMAGE...", help="Image files in any common format, or .npy."),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            help="A name from `stn models`, a directory written by `stn train`, timm:NAME, a "
            "torchvision or transformers name, an .onnx or .pt2 file, or package.module:factory.",
            show_default="mnist-stn for a digit, cifar10-stn for a thumbnail, else imagenet-stn",
        ),
    ] = None,
    sigma: Annotated[
        float,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="Standard deviation of the noise, for pixels in [0, 1]: 0.25 or 64/255. "
            "More noise allows a larger radius, but lowers accuracy.",
        ),
    ] = 0.25,
    n: Annotated[
        int | None,
        typer.Option(
            "--n",
            help="Number of noisy copies that vote. More votes allow a larger radius.",
            show_default="1000; with --radius, up to 100000",
        ),
    ] = None,
    confidence: ConfidenceOption = 0.95,
    radius: Annotated[
        float | None,
        typer.Option(
            parser=parse_size_option,
            metavar="SIZE",
            help="Test whether the certified radius reaches this, and stop once that is decided.",
        ),
    ] = None,
    noise: NoiseOption = "gaussian",
    seed: SeedOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object per line.")
    ] = False,
    *,
    spec: ExternalModelSpec,
) -> None:
    """Certify a radius within which no perturbation changes each image's label.

    The model votes on n noisy copies. A significant majority gives a certified radius.
    Otherwise the smoothed classifier abstains.

    Example: stn certify photo.jpg --sigma 0.25 --n 100
    """
    if n is None:
        n = 1000 if radius is None else 100_000
    seed = resolve_seed(seed)
    check_settings(sigma, noise, n, confidence, seed)
    check_radius(radius or 0)
    if spec and model is None:
        raise InputError(f"--{next(iter(spec))} describes a custom model, so it needs --model.")

    with pause_garbage_collector():
        from stn_core.cli.certify_files import CertifyJob, print_certificates

    job = CertifyJob(model, spec, sigma, n, confidence, radius, noise, seed, precision, device)
    if not print_certificates(images, job, as_json):
        raise typer.Exit(2)
