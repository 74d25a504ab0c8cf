"""The `stn report` command."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import stn_core as stn
from stn_core.cli.options import parse_size_option
from stn_core.errors import InputError
from stn_core.paths import write_atomically

if TYPE_CHECKING:
    from stn_core.evaluation.reader import Run


def print_report(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Records from `stn evaluate`, logs of Cohen et al.'s certify.py, or the names of "
            "pretrained models.",
        ),
    ],
    radius: Annotated[
        list[float] | None,
        typer.Option(
            parser=parse_size_option,
            metavar="R",
            help="A radius to report, such as 0.5 or 36/255. Can be repeated.",
            show_default="round radii that span the records",
        ),
    ] = None,
    table_format: Annotated[
        Literal["markdown", "latex", "csv"], typer.Option("--format", help="Format of the table.")
    ] = "markdown",
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write the curves, as a self-contained page."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the --plot file if it exists.")
    ] = False,
    n: Annotated[
        int | None, typer.Option(help="A recorded vote budget.", show_default="each run's largest")
    ] = None,
    confidence: Annotated[
        float | None,
        typer.Option(help="Confidence level to recompute radii at.", show_default="each run's own"),
    ] = None,
    bound: Annotated[
        str | None,
        typer.Option(
            help="Recompute radii: renyi, pixeldp, cohen or best.",
            show_default="each run's own",
        ),
    ] = None,
) -> None:
    """Print a table of certified accuracy from evaluation records, each row with its protocol."""
    from stn_core.reporting.tables import format_summary

    _check_plot_path(plot, overwrite)
    runs = _read_named_runs(files)
    table = stn.summarize_records(runs, radius, n=n, confidence=confidence, bound=bound)
    if plot:
        figure = stn.plot_certified_accuracy(runs, n=n, confidence=confidence, bound=bound)
        plot.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(plot) as temporary_path:
            figure.write_html(temporary_path)
        typer.echo(f"Wrote {plot}", err=True)
    typer.echo(format_summary(table, table_format), nl=False)


def _check_plot_path(path: Path | None, overwrite: bool) -> None:
    if path is None:
        if overwrite:
            raise InputError("--overwrite applies to --plot, which was not given.")
    elif path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--plot must end in .html, got {path}.")
    elif path.exists() and not overwrite:
        raise InputError(f"--plot {path} already exists. Give another path, or --overwrite.")


def _read_named_runs(paths: Sequence[Path]) -> list["Run"]:
    """Read all runs. Where the model's name does not identify a run, add its file's path."""
    entries = [(path, run) for path in dict.fromkeys(paths) for run in _read_runs(path)]
    counts = Counter((run.model, run.sigma) for _, run in entries)
    ambiguous_models = {model for (model, _), count in counts.items() if count > 1}
    return [
        replace(run, model=f"{run.model} from {path}" if run.model else str(path))
        if not run.model or run.model in ambiguous_models
        else run
        for path, run in entries
    ]


def _read_runs(path: Path) -> Sequence["Run"]:
    if not path.exists() and str(path) in stn.shipped_models():
        if runs := stn.shipped_runs(str(path)):
            return runs
        raise InputError(f"The pretrained model {path} has no records. Run `stn evaluate` first.")
    try:
        return stn.read_records(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
