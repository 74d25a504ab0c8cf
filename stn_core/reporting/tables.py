"""Tables of certified accuracy, as a DataFrame and as Markdown, LaTeX or CSV text."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from stn_core.certificates.radii import BOUND_NAMES
from stn_core.errors import InputError, check_choice
from stn_core.evaluation.comparison import RunResult, compute_run_result
from stn_core.evaluation.curves import compute_average_radius
from stn_core.evaluation.reader import Run
from stn_core.evaluation.records import format_table
from stn_core.reporting.messages import format_percent
from stn_core.validation import check_radius

if TYPE_CHECKING:
    import pandas as pd

TableFormat = Literal["markdown", "latex", "csv"]

_RADIUS_PREFIX = "r="
_MAX_DEFAULT_RADII = 10
_TEXT_COLUMNS = ("model", "data", "norm", "bound", "precision", "target_radii")
_TITLES = {"sigma": "σ", "n": "n", "acr": "ACR"}
_CAPTION = (
    "Percent of images that are correct and certified at radius r. ACR is the average certified "
    "radius, with 0 for errors and abstentions."
)
_UNSTATED = "?"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # these are arguments after \\
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "σ": r"$\sigma$",
        "é": r"\'e",
    }
)


def summarize_records(
    runs: Run | Iterable[Run],
    radii: Iterable[float] | None = None,
    *,
    n: int | None = None,
    confidence: float | None = None,
    bound: str | None = None,
) -> "pd.DataFrame":
    """Tabulate certified accuracy, with one row per run.

    Args:
        runs: Records from `read_records` or `shipped_runs`.
        radii: The radii to report. By default a few round ones that span the records, and those
            that `--radius` runs were evaluated for.
        n: A recorded vote budget. By default each run's largest.
        confidence: The confidence of each certificate. By default each run's own.
        bound: "renyi", "pixeldp", "cohen" or "best". By default each run's own.

    Returns:
        The protocol in the columns `model`, `data`, `norm`, `sigma`, `n`, `confidence`, `bound`,
        `precision` and `images`, missing where a file does not state it. Then the certified
        accuracy as a fraction, in columns such as `r=0.25`, and the average certified radius `acr`.
        `--radius` runs add `target_radii`: their other figures are understated.

    Raises:
        InputError: If an argument cannot apply to one of the runs.
    """
    import pandas as pd  # deferred, so that `stn --help` and the app start without it

    results = compute_run_results(runs, n=n, confidence=confidence, bound=bound)
    radii = _choose_radii(results) if radii is None else list(radii)
    for radius in radii:
        check_radius(radius)
    table = pd.DataFrame([_summarize_result(result, radii) for result in results])
    if not any(result.run.target_radii for result in results):
        del table["target_radii"]
    return table.astype({"sigma": float, "n": "Int64", "confidence": float})


def compute_run_results(
    runs: Run | Iterable[Run], *, n: int | None, confidence: float | None, bound: str | None
) -> list[RunResult]:
    """Apply `compute_run_result` to one run or several. An InputError names the run at fault."""
    results = []
    for run in [runs] if isinstance(runs, Run) else runs:
        if not isinstance(run, Run):
            raise InputError(f"Expected runs from read_records, got a {type(run).__name__}.")
        try:
            results.append(compute_run_result(run, n=n, confidence=confidence, bound=bound))
        except InputError as error:
            raise InputError(f"{run.model}: {error}" if run.model else str(error)) from None
    if not results:
        raise InputError("Expected at least one run in runs, got none.")
    return results


def format_summary(table: "pd.DataFrame", table_format: TableFormat) -> str:
    """Format the result of `summarize_records` as text, with users' text escaped.

    Args:
        table: The summary.
        table_format: "markdown" and "latex" give percentages and a caption; LaTeX needs the
            booktabs package. "csv" keeps the column names and the fractions.

    Returns:
        The text, ending in a newline.
    """
    check_choice("format", table_format, get_args(TableFormat))
    columns = list(table.columns)
    rows = table.round(10).astype(object).where(table.notna(), "").to_numpy().tolist()
    if table_format == "csv":
        return format_table([columns, *rows], ",")
    cells = [
        list(map(_format_title, columns)),
        *(list(map(_format_cell, columns, row)) for row in rows),
    ]
    is_text = [column in _TEXT_COLUMNS for column in columns]
    return (_format_latex if table_format == "latex" else _format_markdown)(cells, is_text)


def _choose_radii(results: Sequence[RunResult]) -> list[float]:
    max_radius = max(0.01, *(result.radii.max() for result in results))
    steps = (digit * 10.0**power for power in range(-3, 3) for digit in (1, 2.5, 5))
    step = min(step for step in steps if step * _MAX_DEFAULT_RADII > max_radius)
    radii = {radius for result in results for radius in result.run.target_radii}
    if not all(result.run.target_radii for result in results):
        radii.update((step * np.arange(max_radius // step + 1)).round(6).tolist())
    return sorted(radii)


def _summarize_result(result: RunResult, radii: Sequence[float]) -> dict[str, object]:
    run = result.run
    return {
        "model": run.model or None,
        "data": run.data or None,
        "norm": "l1" if run.noise == "laplace" else "l2",
        "sigma": run.sigma,
        "n": result.n,
        "confidence": result.confidence,
        "bound": result.bound,
        "precision": run.precision or None,
        "images": len(run.idx),
        "target_radii": " ".join(f"{radius:g}" for radius in run.target_radii) or "all",
        **{f"{_RADIUS_PREFIX}{radius:g}": result.compute_accuracy(radius) for radius in radii},
        "acr": compute_average_radius(result.radii),
    }


def _format_title(column: str) -> str:
    if column.startswith(_RADIUS_PREFIX):
        return column.replace("=", " = ")
    return _TITLES.get(column, column.replace("_", " ").capitalize())


def _format_cell(column: str, value: str | float) -> str:
    if isinstance(value, str):
        text = BOUND_NAMES.get(value, value) if column == "bound" else value
        return " ".join(text.split()) or _UNSTATED
    if column.startswith(_RADIUS_PREFIX):
        return f"{100 * value:.1f}"
    if column == "confidence":
        return format_percent(value)
    return format(value, {"sigma": ".4g", "acr": ".3f"}.get(column, ","))


def _format_markdown(cells: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    rows = [[re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell) for cell in row] for row in cells]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(
        1, ["-" * (w - 1) + ("-" if text else ":") for w, text in zip(widths, is_text, strict=True)]
    )
    formats = [f"{'<' if text else '>'}{w}" for w, text in zip(widths, is_text, strict=True)]
    lines = [f"| {' | '.join(map(format, row, formats))} |" for row in rows]
    return "\n".join([*lines, "", _CAPTION, ""])


def _format_latex(cells: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    header, *rows = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in cells
    )
    alignment = "".join("l" if text else "r" for text in is_text)
    lines = [f"% {_CAPTION}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
