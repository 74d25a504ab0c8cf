"""The `stn` command. Subcommands import torch only when they run, so `--help` is fast."""

import sys

import typer

from stn_core.cli.app import serve_app
from stn_core.cli.attack import attack
from stn_core.cli.certify import certify
from stn_core.cli.custom_model import OrderedOptionsCommand
from stn_core.cli.encoding import enable_transliteration
from stn_core.cli.evaluate import evaluate
from stn_core.cli.models import list_models
from stn_core.cli.report import print_report
from stn_core.cli.train import train
from stn_core.errors import InputError

cli = typer.Typer(
    help="Certified robustness with additive noise (Li et al. 2019).\n\n"
    "A classifier votes on many noisy copies of an image. A significant majority certifies that "
    "no perturbation within some radius changes the prediction. Start with `stn app`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
)
cli.command("app", cls=OrderedOptionsCommand)(serve_app)

cli.command("models")(list_models)

cli.command("certify")(certify)

cli.command("attack")(attack)

cli.command("evaluate")(evaluate)

cli.command("report")(print_report)

cli.command("train")(train)


def main() -> None:
    """Run the command in `sys.argv`. Invalid input and I/O errors exit with status 2."""
    enable_transliteration(sys.stdout)
    enable_transliteration(sys.stderr)
    try:
        cli(prog_name="stn")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
